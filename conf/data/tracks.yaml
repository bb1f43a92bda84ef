# Your own tracks: frame, id, x, y
_target_: lehr.tasks.trajectory.data.TrackFiles
path: ??? # one recording, or a folder of them
frame_step: null # frames in a step; by default, the spacing of a person's rows
fps: null # or frames a second, to resample to step_seconds; 1 if the column holds seconds
step_seconds: 0.4
unit: null # m, cm, mm, km, ft, in, px, or the metres in one unit; by default the header's, or metres
homography: null # 3 rows of 3 numbers, or a file of them, that take (x, y, 1) to the ground in metres
scale: pace # the metres or pixels that the model takes for a walker's metre; or by the training tracks' pace
class_column: auto # the kind of agent, by name or position; auto goes by the header; null uses none
background: null # a picture of the scene, to draw on
background_extent: null # its [left, right, bottom, top] in the files' coordinates; by default these are its pixels
val_fraction: 0.15 # of each recording's rows, before the test part
test_fraction: 0.15 # of each recording's rows, at its end
delimiter: null # null works these four out from the file; or tab, comma, semicolon, space, any character
header: null # true or false
columns: null # frame, id, x and y, by name or by position from 0: [1,0,2,3]
encoding: null # such as cp1251
split_names: null # whether names such as train and test mark splits; by default they do
quoting: null # whether quotes enclose cells; by default wherever the format says so
observed: 8 # steps seen, the present among them
predicted: 12 # steps forecast
min_observed: null # also take windows in which only this many of the steps were seen
neighbours: 8 # the most that the model sees
radius: null # metres or pixels within which a person is a neighbour; by default 5 of a walker's metres
folds: null # for cross-validation, the number of folds
fold: null # the one that is held out, from 0
batch_size: 256 # training windows, for each process
eval_batch_size: 256
num_workers: 0 # processes that prepare batches
