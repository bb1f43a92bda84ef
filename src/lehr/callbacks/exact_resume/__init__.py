"""One callback that makes any Lightning run resume bit for bit. docs/exact-resume.md says what it covers.

Read in this order:

1. `callback`: when to save, stop and restore. With `agreement`, all ranks do so at the same batch.
2. `rank_state`: what a checkpoint holds beyond Lightning's, through `module_state` and `attributes`.
3. `passes` and `loaders`: batches and random draws that depend only on the place in the run.
4. `replay`: undoing the hooks that a resumed run goes through a second time.
5. `limits`: what cannot be exact, and is warned of.
"""

from lehr.callbacks.exact_resume.callback import STATE_KEY, ExactResume, Stopped

__all__ = ["STATE_KEY", "ExactResume", "Stopped"]
