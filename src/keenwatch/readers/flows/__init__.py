"""Flow logs. A format splits a file into columns; a sensor maps its columns to the flow schema."""

from keenwatch.readers.flows import binary, eve, kdd, table, zeek_json, zeek_tsv

FORMATS = (zeek_tsv.FORMAT, eve.FORMAT, zeek_json.FORMAT, kdd.FORMAT)
TABLE = table.FORMAT
BINARY_FORMATS = {"parquet": binary.PARQUET, "pcap": binary.PCAP}
