"""The contract of `EventType`, for every registered type."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import keenwatch
from keenwatch.errors import SchemaMismatchError
from keenwatch.event_types import EVENT_TYPES, infer_event_type
from keenwatch.items import COMMON_ORIGIN
from keenwatch.protocols import EventType
from keenwatch.store.migrations import FORMAT
from keenwatch.store.serialization import build_record, serialize_record, unpack_record


def test_the_type_is_inferred_from_its_batch_and_stored_under_its_key(sample):
    event_type = infer_event_type(sample.batch)
    record, arrays, _ = unpack_record(serialize_record(event_type, FORMAT))
    assert record["type"] == sample.event_type.get_key()
    assert build_record(EventType, record, arrays).schema == sample.event_type.schema


def test_items_have_the_declared_schema(sample):
    schema = sample.event_type.schema
    assert list(schema.items())[: len(COMMON_ORIGIN)] == list(COMMON_ORIGIN.items())
    for rows in (sample.normal_rows, sample.event_type.create_probe_row()):
        assert rows.schema == pl.Schema(schema)
    assert not any(name.startswith("_") for name in schema)


def test_another_sensor_is_refused(sample):
    with pytest.raises(SchemaMismatchError) as raised:
        sample.event_type.conform_batch(replace(sample.batch, sensor="other"))
    assert raised.value.file == sample.batch.rows["source"][0]


def test_an_unknown_column_is_reported_and_dropped(sample):
    batch = sample.batch.with_rows(sample.batch.rows.with_columns(extra=1.0))
    assert sample.event_type.list_unused_columns(batch) == ["extra"]
    assert "extra" not in sample.event_type.conform_batch(batch).columns


def test_the_embedding_ignores_origin_label_batch_and_storage_form(sample):
    def embed_rows(rows):
        return sample.event_type.extract_features(rows).embedding

    rows = sample.attack_rows
    expected = embed_rows(rows)
    assert expected.dtype == np.float32
    assert len(expected) == len(rows) == len(sample.event_type.measure_cost(rows))
    assert np.isfinite(expected).all()
    moved = rows.with_columns(source=pl.lit("x"), label=pl.lit("y"), line=0, _internal=1.0)
    (compacted,) = sample.event_type.compact_batches([rows])
    for variant in (moved, compacted):
        np.testing.assert_array_equal(embed_rows(variant), expected)
    np.testing.assert_allclose(embed_rows(rows[3:]), expected[3:], rtol=1e-6)


def test_grouping_keys_name_existing_columns(sample):
    keys, rows = sample.event_type.keys, sample.event_type.add_entity_columns(sample.attack_rows)
    assert 1 <= len(keys.entity) <= 3
    assert {keys.actor, *keys.identity} <= set(keys.entity_names)
    assert {keys.source, *keys.strata, *keys.details, keys.affinity or "line"} <= set(rows.columns)
    for column in keys.entity:
        assert rows.schema[column.name] == (pl.Int32 if column.value_type == "port" else pl.String)
    flags = rows.select(**sample.event_type.get_alert_flags())
    assert dict(flags.schema) == dict.fromkeys(("can_widen", "is_failed", "is_large"), pl.Boolean)


def test_every_item_has_an_explanation(sample):
    rows = pl.concat([sample.attack_rows[:20], sample.event_type.create_probe_row()])
    explainer = sample.event_type.create_explainer(sample.detector.state.baseline)
    reasons = explainer.explain_rows(rows)
    assert len(reasons) == explainer.describe_behaviours(rows).count() == len(rows)
    assert all(reasons)
    assert all(0 <= contrast.distance <= 1 for contrast in explainer.compare_rows(rows))


def test_an_example_has_a_title_and_ocsf_evidence(sample):
    event_type, keys = sample.event_type, sample.event_type.keys
    names = "source", "item", "line", *keys.entity_names, *keys.details
    example = event_type.add_entity_columns(sample.attack_rows).select(names).row(0, named=True)
    entity = {name: example[name] for name in keys.entity_names if example[name] is not None}
    assert example[keys.actor].rpartition("/")[2] in event_type.describe_entity(
        entity, [example], 1
    )
    evidence = json.loads(json.dumps(event_type.build_ocsf_evidence(example)))
    assert evidence["data"]["line"] == example["line"]


def test_no_other_package_branches_on_the_event_type():
    root = Path(keenwatch.__file__).parent
    keys = "|".join(each.get_key() for each in EVENT_TYPES)
    comparison = re.compile(rf"""(==|!=| in) \(?["']({keys})["']|["']({keys})["'] (==|!=|in )""")
    files = [path for path in root.rglob("*") if path.suffix in (".py", ".html")]
    branching = [path for path in files if comparison.search(path.read_text())]
    assert {path.relative_to(root).parts[0] for path in branching} == {"event_types"}
