"""The test bed: kernel NFS, SLURM, GlusterFS, overlayfs and object-store mounts. `run` starts it."""
