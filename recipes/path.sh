# shellcheck shell=bash
# The environment of the recipe and of each of its jobs. Put `module load` and the like here.
export LC_ALL=C

# In a clone, fall back on the environment that `make install` made.
PATH=$PATH:$(dirname "${BASH_SOURCE[0]}")/../.venv/bin
