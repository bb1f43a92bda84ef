"""The fused CPU forms of this family's arithmetic. Each is compiled when its module is first imported.

Every result belongs to one thread and is summed in a fixed order, so none depends on the thread count.
"""
