# Your own text. A document is a line, or a field of JSON or of a table.
_target_: lehr.tasks.text.data.TextFiles
path: ??? # a file or a folder
field: text # of JSON or of a table
second_field: null # makes each row a pair of texts
val_fraction: 0.05 # cut from the end, if there is no valid file
test_fraction: 0.05 # cut from the end, if there is no test file
delimiter: null # of a table; by default worked out
encoding: null # such as cp1251; by default worked out
split_names: null # whether names such as train and test mark splits; by default they do
quoting: null # whether quotes enclose cells; by default wherever the format says so
tokenizer: ${oc.select:model.pretrained,null} # a hub name, a folder or a file; null trains a WordPiece vocabulary
revision: ${oc.select:model.revision,null} # of a tokenizer on the hub
vocab_size: 8000 # of a trained vocabulary
lowercase: true # for a trained vocabulary
seq_len: 128 # tokens in a block, with [CLS] and [SEP]
pack: true # false starts a padded block for each document
eval_blocks: null # validate and test on only this many blocks
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 32 # blocks, for each process
eval_batch_size: 64
num_workers: 0 # processes that prepare batches
