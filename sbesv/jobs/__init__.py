"""Job arrays with Kaldi's launcher interface, locally and on Slurm."""
