"""A script that prints a capture's flows as CSV: `flow_meter.py CAPTURE COLUMN...`.

It runs in its own process because NFStream forks, pins its caller to one core and ignores Ctrl-C.
"""

import csv
import sys
from operator import attrgetter


def print_flows(capture: str, *columns: str) -> None:
    from nfstream import NFStreamer

    # With one meter, the order of flows is deterministic.
    flows = NFStreamer(capture, n_meters=1, statistical_analysis=True)
    writer = csv.writer(sys.stdout)
    writer.writerow(columns)
    writer.writerows(map(attrgetter(*columns), flows))


if __name__ == "__main__":
    print_flows(*sys.argv[1:])
