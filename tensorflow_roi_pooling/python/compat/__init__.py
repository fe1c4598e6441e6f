"""Other projects' RoI functions, expressed through this library's and so through its kernels."""
