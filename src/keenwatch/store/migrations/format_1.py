"""The upgrade of format 1's records, which were stored under class and field names.

Format 1 stored no hyperparameters. Its values are today's defaults: the released fixtures fail if
a default that affects scoring changes, and its old value must then be given here.
"""

import json
import sqlite3
from typing import Any

import numpy as np
import polars as pl
import safetensors.numpy

from keenwatch.arrays import AnyArray
from keenwatch.store import checkpoints
from keenwatch.store.serialization import serialize_record

#: The keys of the standing scores, in the order in which format 1 stored their calibrators.
_SCORE_KEYS = {
    "FlowBaseline": (
        *("flow.clusters:distance", "flow.clusters:isolation", "flow.mahalanobis:distance"),
        *("flow.marginals:max_surprisal", "flow.clusters:cluster_counts"),
        *("flow.clusters:neighbourhood_counts", "flow.clusters:periodicity"),
    ),
    "TraceBaseline": (
        *("trace.ngrams:mean_surprisal", "trace.neighbours:distance"),
        *("trace.ngrams:max_window_surprisal", "trace.ngrams:rarity", "trace.identity:surprisal"),
    ),
}
_BLOCK_MEMBERS = {
    "BlockClusters": ("flow.block_kmeans", "distance"),
    "BlockChain": ("trace.block_hmm", "surprisal"),
}
_RENAMED_FIELDS = {
    "Knowledge": {
        "memory": "replay_buffer",
        "blocks": "block_count",
        "pooled": "last_pool_block",
        "counts": "label_counts",
        "span": "time_span",
    },
    "Model": {"layout": "event_type", "ensemble": "classifier", "excuses": "allowlist"},
    "Budget": {
        "chosen": "fixed_rate",
        "a_day": "findings_per_day",
        "findings": "findings_per_item",
    },
    "Tail": {"levels": "neg_log_p"},
    "Region": {"landmarks": "prototypes"},
    "Scaling": {"surprise": "surprisal", "categories": "encoders"},
    "Category": {"surprise": "surprisal"},
    "BlockClusters": {"scaling": "scaler"},
    "BlockChain": {"model": "hmm"},
    "Gaussian": {"centre": "mean"},
    "Neighbours": {"holders": "postings"},
}
_ENTITY_COLUMNS = {"flows": ("src", "dst", "dst_port"), "traces": ("host", "program")}
_SLOT = np.dtype(
    [
        *(("verdict", "u8"), ("key0", "u8"), ("key1", "u8"), ("key2", "u8"), ("is_large", "?")),
        *(("first_time", "f8"), ("last_time", "f8"), ("last_position", "i8")),
        *(("fixed_keys", "i8"), ("count", "i8"), ("number", "i8")),
    ]
)
_RATE_LIMITER = np.dtype(
    [("opened", "i8"), ("tokens_used", "f8"), ("position", "i8"), ("refused_keys", "u8", 4096)]
)


def upgrade_state(old: Any, arrays: dict[str, AnyArray]) -> Any:
    """Return the record of format 2. It refers to `arrays` by name, and may replace some."""
    state, old_pool = _rename_fields(old), old["model"]["pool"]
    model = state["model"]
    pool, fusion, calibration = model.pop("pool"), model.pop("fusion"), model["calibration"]
    model |= {"event_type": _upgrade_layout(**model["event_type"]), "config": {}}
    if model["event_type"]["sensor"] == "table":
        from keenwatch.store.migrations import format_1_privacy  # It loads Numba.

        format_1_privacy.convert_state(state, arrays)
    elif "text_columns" in model["event_type"]:
        replay_rows = pl.read_parquet(arrays[state["replay_buffer"]].tobytes())
        model["event_type"] |= _describe_sensor_columns(model["event_type"], replay_rows)
    if calibration:
        calibration["stages"] = dict(zip(("novelty", "rules"), calibration["stages"], strict=False))
        finest = float(arrays[calibration["overall"]["neg_log_p"]][-1])
        calibration |= {"finest_neg_log_p": finest, "is_summed": True}
    if pool:
        score_keys = _SCORE_KEYS[old_pool["baseline"]["type"]]
        calibrators = dict(zip(score_keys, fusion["tails"], strict=False))
        inputs, block_members = ["classifier", "novelty", *calibrators], {}
        for index, member in enumerate(pool["members"]):
            key, score_name = _BLOCK_MEMBERS[old_pool["members"][index]["type"]]
            block_members[f"{key}.0.{index}"] = {"type": key} | member
            inputs.append(f"{key}.0.{index}:{score_name}")
        members = _split_baseline(pool["baseline"])
        model["pool"] = {
            "members": {key: {"type": key} | member for key, member in members.items()},
            "block_members": block_members,
            "idle_blocks": dict(zip(block_members, arrays[pool["idle"]].tolist(), strict=True)),
        }
        model["fusion"] = {"calibrators": calibrators}
        if rules := fusion["rules"]:
            columns, functions = arrays[rules["columns"]], arrays[rules["functions"]]
            used = np.unique(columns[(functions != 0b1100).any(axis=0)])  # Others read nothing.
            arrays[rules["columns"]] = np.searchsorted(used, columns)
            model["fusion"] |= {"rules": rules, "rule_inputs": [inputs[index] for index in used]}
    return state


def upgrade_rows(db: sqlite3.Connection) -> None:
    _fill_entity_values(db)
    _upgrade_checkpoint(db)


def _fill_entity_values(db: sqlite3.Connection) -> None:
    """Take the values of each entity column that a finding lacks from its sampled items."""
    query = """
        UPDATE findings SET entity_values = json_set(entity_values, ?2, json((
            SELECT json_group_array(value) FROM (
                SELECT DISTINCT iif(
                    ?2 = '$.dst_port',
                    CAST(json_extract(item, ?2) AS INTEGER), json_extract(item, ?2)
                ) AS value FROM samples WHERE samples.id = findings.id LIMIT 4
            )
        ))) WHERE kind = ?1 AND entity != '{}' AND json_extract(entity, ?2) IS NULL
    """
    paths = [(kind, f"$.{name}") for kind, names in _ENTITY_COLUMNS.items() for name in names]
    db.executemany(query, paths)


def _upgrade_checkpoint(db: sqlite3.Connection) -> None:
    """Convert the stream state of `watch`, whose keys were Polars hashes."""
    try:
        stored = checkpoints.load_checkpoints(db)["context"]
    except (KeyError, sqlite3.DataError):  # A damaged checkpoint stops `watch`, but nothing else.
        return
    from keenwatch.kernels.hashing import hash_strings  # It loads Numba.

    context_end, transforms = 8 + int.from_bytes(stored[:8]), {}
    if context_end > 8:
        rows = pl.read_ipc(stored[8:context_end])
        rows = rows.rename({name: f"{name}_hash" for name in _ENTITY_COLUMNS["flows"]})
        transforms["flow.context"] = {"version": 1, "rows": rows.lazy()}
    arrays = safetensors.numpy.load(stored[context_end:])
    slots, limiter = arrays["slots"].view(_SLOT).copy(), arrays["ledger"].view(_RATE_LIMITER).copy()
    limiter["refused_keys"] = 0
    numbers = json.loads(arrays["ids"].tobytes())
    query = "SELECT kind, verdict, entity, behaviour FROM findings WHERE id = ?"
    for finding_id, number in numbers.items():
        for kind, verdict, entity, behaviour in db.execute(query, [finding_id]):
            values = [json.loads(entity).get(name) for name in _ENTITY_COLUMNS[kind]]
            texts = ["" if value is None else str(value) for value in values]
            keys = [verdict, *([None, None, behaviour] if behaviour else [*texts, None][:3])]
            for name, key in zip(_SLOT.names or (), hash_strings(pl.Series(keys)), strict=False):
                slots[name][slots["number"] == number] = key
    aggregator = {
        "slots": _split_fields(slots),
        "rate_limiter": _split_fields(limiter),
        "item_count": int(arrays["items"].view(np.int64)[0]),
        "finding_numbers": numbers,
    }
    record = serialize_record({"transforms": transforms, "aggregator": aggregator}, 2)
    checkpoints.save_checkpoints(db, {"context": None, "stream": record})


def _rename_fields(value: Any) -> Any:
    if isinstance(value, list):
        return [_rename_fields(part) for part in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(value.get("type"), str):  # A dictionary by label, one of which may be "type".
        return {key: _rename_fields(part) for key, part in value.items()}
    names = _RENAMED_FIELDS.get(value["type"], {})
    return {
        names.get(key, key): _rename_fields(part) for key, part in value.items() if key != "type"
    }


def _upgrade_layout(kind: str, sensor: str, numbers: Any, texts: Any, has_context: bool) -> Any:
    flow = {
        "numeric_columns": numbers,
        "text_columns": texts,
        "context": {} if has_context else None,
    }
    return {"type": kind, "sensor": sensor} | {"flows": flow, "traces": {}}[kind]


def _describe_sensor_columns(event_type: dict[str, Any], rows: pl.DataFrame) -> dict[str, Any]:
    """Return the fields of `FlowEventType` that keep the readers' output as it was learned."""
    names = [*event_type["numeric_columns"], *event_type["text_columns"]]
    aliases: dict[str, str] = {}
    if event_type["sensor"] == "zeek":
        counts = rows["service"].drop_nulls().value_counts().sort("count", "service")
        aliases = {",".join(sorted(text.split(","))): text for text in counts["service"]}
    return {
        "empty_columns": [name for name in names if not rows[name].count()],
        "service_aliases": {key: text for key, text in aliases.items() if key != text},
    }


def _split_baseline(baseline: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if "calls" in baseline:
        return {
            "trace.ngrams": {"counts": baseline["calls"]},
            "trace.neighbours": {"index": baseline["neighbours"]},
            "trace.identity": {"counts": baseline["identities"]},
        }
    scaler = {"scaler": baseline["scaling"]}
    clusters = {
        "centroids": baseline["centroids"],
        "isolation": baseline["isolation"],
        "is_outlier": baseline["on_island"],
        "cluster_limits": baseline["usual_context"],
        "neighbourhood_limits": baseline["common_context"],
    }
    return {
        "flow.clusters": scaler | clusters,
        "flow.mahalanobis": scaler | {"gaussian": baseline["gaussian"]},
        "flow.marginals": scaler,
    }


def _split_fields(records: AnyArray) -> dict[str, AnyArray]:
    return {name: records[name] for name in records.dtype.names or ()}
