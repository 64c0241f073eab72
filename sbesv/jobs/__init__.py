"""Job arrays with Kaldi's launcher interface, on this machine or on Slurm."""
