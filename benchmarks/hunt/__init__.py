"""Ranks of known C2 channels in `keenwatch hunt`, compared with RITA's beacon score."""
