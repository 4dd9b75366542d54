"""Each feature through every interface that users call, on a small installation and a large one."""
