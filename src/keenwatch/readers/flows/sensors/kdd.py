"""The columns of KDD'99 and NSL-KDD."""

import polars as pl

from keenwatch.readers.flows.sensor import Sensor, normalize_protocol, normalize_text

NAMES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
    serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate
    dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""".split()  # noqa: SIM905

SENSOR = Sensor(
    "table",
    required=set(NAMES),
    numeric=set(NAMES) - {"protocol_type", "service", "flag"},
    is_complete=pl.col("protocol_type").is_not_null(),
    normalizers={
        "protocol_type": normalize_protocol,
        "service": normalize_text,
        "flag": normalize_text,
    },
    mapping={name: pl.col(name) for name in sorted(NAMES)},
)
