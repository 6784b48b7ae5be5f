"""Readers that turn logs into batches of items, with one module for each format."""

from keenwatch.readers.files import open_log as open_log
from keenwatch.readers.frames import from_frame as from_frame
from keenwatch.readers.label_map import read_label_map as read_label_map
from keenwatch.readers.logs import Logs as Logs
from keenwatch.readers.logs import read as read
from keenwatch.readers.position import Position as Position
from keenwatch.readers.step import Step as Step
from keenwatch.readers.step import advance as advance
