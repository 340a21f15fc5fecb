"""What the kernel says about CPUs, memory and processes. Every reading copes with no /proc."""
