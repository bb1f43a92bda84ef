# BANKING77's training questions without their labels (Casanueva et al. 2020; CC BY 4.0)
_target_: lehr.tasks.text.labelled_sources.Banking77Text
tokenizer: ${oc.select:model.pretrained,null} # a hub name, a folder or a file; null trains a WordPiece vocabulary
revision: ${oc.select:model.revision,null} # of a tokenizer on the hub
vocab_size: 8000 # of a trained vocabulary
lowercase: true # for a trained vocabulary
seq_len: 128 # tokens in a block, with [CLS] and [SEP]
pack: false # which starts a padded block for each document
eval_blocks: null # validate and test on only this many blocks
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 32 # blocks, for each process
eval_batch_size: 64
num_workers: 0 # processes that prepare batches
