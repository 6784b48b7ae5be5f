"""System-call logs. Each format parses lines into events, and `segments` groups them into items."""

from keenwatch.readers.traces import auditd, single_trace, strace, sysdig, unm

FORMATS = (auditd.FORMAT, sysdig.FORMAT, strace.FORMAT, unm.FORMAT, single_trace.FORMAT)
