"""`watch`: the loop, its health findings, its metrics and its status."""
