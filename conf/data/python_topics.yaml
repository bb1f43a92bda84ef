# Paragraphs of the documentation that ships with Python, each labelled with one of five parts
_target_: lehr.tasks.text.labelled_sources.PythonTopics
val_fraction: 0.1 # drawn by label
split_seed: 0 # apart from the run's seed, so that all seeds share one split
examples_per_label: null # train on only this many of each label
tokenizer: ${oc.select:model.pretrained,null} # a hub name, a folder or a file; null trains a WordPiece vocabulary
revision: ${oc.select:model.revision,null} # of a tokenizer on the hub
vocab_size: 2000 # of a trained vocabulary
lowercase: true # for a trained vocabulary
seq_len: 128 # a longer text is cut to this many tokens, with the special ones
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 32 # texts, for each process
eval_batch_size: 128
num_workers: 0 # processes that prepare batches
