# Your own texts with labels, in tables or JSON
_target_: lehr.tasks.text.labelled_sources.LabelledFiles
path: ??? # a file or a folder
field: null # the text's column, by name or by position from 0; by default one with a usual name
second_field: null # makes each row a pair of texts
label_field: null # the label's column; or a list of columns of 0 and 1, one for each label
label_separator: null # what parts several labels in one cell
kind: null # single, multiple or number; by default worked out, and whole numbers are labels
delimiter: null # of a table; by default worked out
header: null # whether the first row holds names; by default worked out
encoding: null # such as cp1251; by default worked out
split_names: null # whether names such as train and test mark splits; by default they do
quoting: null # whether quotes enclose cells; by default wherever the format says so
test_fraction: 0.1 # drawn by label, if there is no test file
val_fraction: 0.1 # drawn by label, if there is no valid file
split_seed: 0 # apart from the run's seed, so that all seeds share one split
examples_per_label: null # train on only this many of each label
tokenizer: ${oc.select:model.pretrained,null} # a hub name, a folder or a file; null trains a WordPiece vocabulary
revision: ${oc.select:model.revision,null} # of a tokenizer on the hub
vocab_size: 8000 # of a trained vocabulary
lowercase: true # for a trained vocabulary
seq_len: 128 # a longer text is cut to this many tokens, with the special ones
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 32 # texts, for each process
eval_batch_size: 128
num_workers: 0 # processes that prepare batches
