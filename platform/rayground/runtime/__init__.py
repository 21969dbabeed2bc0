"""What a job runs on and reports to: the Ray cluster, the run folder and the terminal."""
