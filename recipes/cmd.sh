# shellcheck shell=bash disable=SC2034
# The launcher for heavy steps, unless --cmd names another. Any with Kaldi's interface will do:
#   train_cmd="sbesv run-slurm --mem 4G --num-threads 4 --time 2:00:00"
#   train_cmd="/opt/kaldi/egs/wsj/s5/utils/queue.pl --mem 4G"
train_cmd="sbesv run-local"
