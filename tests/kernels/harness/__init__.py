"""What the kernel tests share: guarded arrays, references, generated cases and subprocesses."""
