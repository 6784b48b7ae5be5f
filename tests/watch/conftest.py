import pytest

from keenwatch.samples import flows


@pytest.fixture(scope="session")
def zeek(tmp_path_factory):
    """A Zeek log's header, and its rows: 3,000 normal flows with two attacks among them."""
    path = tmp_path_factory.mktemp("zeek") / "conn.log"
    attacks = {"port-scan": 150, "password-guessing": 100}
    flows.write_log(flows.simulate(3000, attacks=attacks, start=flows.START + 86_400, seed=1), path)
    lines = path.read_bytes().splitlines(keepends=True)
    header = b"".join(line for line in lines if line.startswith(b"#") and b"#close" not in line)
    return header, [line for line in lines if not line.startswith(b"#")]
