"""Jobs and their stages. The row is the job; a queue message only says where to look."""
