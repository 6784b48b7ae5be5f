"""Assigns each alert to a finding.

Alerts are matched in input order against a table of the findings that can still grow, so the
result is independent of batch boundaries. There is no global clock: an alert joins a finding whose
own time span is near, so a wrong timestamp affects nothing else.

An alert has three keys, the hashes of its entity columns or of its behaviour. A finding starts
with all three fixed. While it is small it can widen, letting one key vary, which makes it a scan,
a sweep or a flood.
"""

from typing import Any

import numpy as np

from keenwatch.arrays import AnyArray, IndexArray
from keenwatch.detector.budget import SESSION_GAP_SECONDS
from keenwatch.kernels import compile_kernel

KEY0, KEY1, KEY2, ALL_KEYS = 1, 2, 4, 7  # Bits of `fixed_keys`.

SLOT_COUNT = 1024
WIDE_GAP_SECONDS = 300.0  # A finding with a varying key ends after this pause.
WIDENING_GAP_SECONDS = 10.0  # Between alerts that widen a finding, unless they are failures.
MAX_WIDENING_ALERTS = 8
MAX_FINDINGS_PER_KEY = 16  # Recent findings of one key, after which one takes all its alerts.
RETENTION_ITEMS = 100_000  # A finding of several alerts outlasts a single alert by so many items.

# A token bucket limits the findings that a flood opens. The rest of the flood is one finding.
BUCKET_TOKENS = 2_000.0
ITEMS_PER_TOKEN = 250
REFUSED_KEY_COUNT = 4096

# The field names of SLOT and RATE_LIMITER are stored keys. A key is 0 if it is unknown, a position
# counts all items, and a slot is free while its count is 0.
_KEYS = [("verdict", "u8"), ("key0", "u8"), ("key1", "u8"), ("key2", "u8"), ("is_large", "?")]
ALERT = np.dtype(
    [*_KEYS, ("time", "f8"), ("position", "i8"), ("is_failed", "?"), ("can_widen", "?")]
)
_SPAN = [("first_time", "f8"), ("last_time", "f8"), ("last_position", "i8")]
SLOT = np.dtype([*_KEYS, *_SPAN, ("fixed_keys", "i8"), ("count", "i8"), ("number", "i8")])
_BUCKET = [("opened", "i8"), ("tokens_used", "f8"), ("position", "i8")]
RATE_LIMITER = np.dtype([*_BUCKET, ("refused_keys", "u8", REFUSED_KEY_COUNT)])


@compile_kernel
def assign_alerts(alerts: AnyArray, slots: AnyArray, limiters: AnyArray) -> IndexArray:
    """Return for each alert its finding's number, its index in that finding, and `fixed_keys`."""
    result = np.empty((len(alerts), 3), np.int64)
    limiter = limiters[0]
    for row in range(len(alerts)):
        alert = alerts[row]
        index, fixed_keys = _find_best_slot(alert, slots[: limiter.opened])
        if index < 0 and not _take_token(alert, limiter):
            index, fixed_keys = _find_overflow_slot(alert, slots), 0
        if index < 0:
            index = _open_slot(alert, slots, limiter)
        slot = slots[index]
        result[row, 0], result[row, 1], result[row, 2] = slot.number, slot.count, fixed_keys
        slot.first_time = min(slot.first_time, alert.time)
        slot.last_time = max(slot.last_time, alert.time)
        slot.fixed_keys, slot.last_position = fixed_keys, alert.position
        slot.count += 1
    return result


@compile_kernel
def _find_best_slot(alert: Any, slots: AnyArray) -> tuple[int, int]:
    """Return the most specific matching slot, or -1, and the keys that will then be fixed."""
    best, fixed_keys, best_rank = -1, ALL_KEYS, 0
    key0_findings = key1_findings = 0
    for index in range(len(slots)):
        slot = slots[index]
        if slot.key0 != alert.key0 and slot.key1 != alert.key1:
            continue
        if slot.verdict != alert.verdict or not slot.count or not slot.fixed_keys:
            continue
        equal_keys = KEY0 * (slot.key0 == alert.key0) + KEY1 * (slot.key1 == alert.key1)
        shared = (equal_keys + KEY2 * (slot.key2 == alert.key2)) & slot.fixed_keys
        gap, rank = max(slot.first_time - alert.time, alert.time - slot.last_time), 0
        shares_two_keys = shared & (shared - 1) != 0
        if shared == ALL_KEYS:
            rank = 4 * (gap <= SESSION_GAP_SECONDS)
        elif gap > WIDE_GAP_SECONDS or slot.is_large != alert.is_large:
            continue
        elif shared == slot.fixed_keys:
            rank = 3 if shares_two_keys else 1
        elif shares_two_keys and slot.count < MAX_WIDENING_ALERTS and alert.can_widen:
            rank = 2 * (alert.is_failed or gap <= WIDENING_GAP_SECONDS)
        if rank > best_rank:
            best, fixed_keys, best_rank = index, shared, rank
        key0_findings += alert.key0 != 0 and shared & KEY0 != 0
        key1_findings += alert.key1 != 0 and shared & KEY1 != 0
    if best < 0 and max(key0_findings, key1_findings) >= MAX_FINDINGS_PER_KEY:
        fixed_keys = KEY0 if key0_findings >= key1_findings else KEY1
    return best, fixed_keys


@compile_kernel
def _take_token(alert: Any, limiter: Any) -> bool:
    """Return whether the alert may open a finding. Half the tokens are for keys that recur."""
    refill = (alert.position - limiter.position) / ITEMS_PER_TOKEN
    limiter.tokens_used, limiter.position = max(0.0, limiter.tokens_used - refill), alert.position
    cell = alert.key0 % np.uint64(REFUSED_KEY_COUNT)
    is_recurring = limiter.refused_keys[cell] == alert.key0
    if limiter.tokens_used < (BUCKET_TOKENS if is_recurring else BUCKET_TOKENS / 2):
        limiter.tokens_used += 1
        return True
    limiter.refused_keys[cell] = alert.key0
    return False


@compile_kernel
def _find_overflow_slot(alert: Any, slots: AnyArray) -> int:
    for index in range(len(slots)):
        slot = slots[index]
        is_recent = alert.position - slot.last_position <= RETENTION_ITEMS
        if not slot.fixed_keys and slot.count and slot.verdict == alert.verdict and is_recent:
            return index
    return -1


@compile_kernel
def _open_slot(alert: Any, slots: AnyArray, limiter: Any) -> int:
    """Take a free slot, or else evict the least recently used one."""
    index, lowest = 0, np.inf
    for other in range(len(slots)):
        slot = slots[other]
        priority = slot.last_position + RETENTION_ITEMS * (slot.count > 1) if slot.count else -1
        if priority < lowest:
            index, lowest = other, priority
    slot = slots[index]
    slot.verdict, slot.key0, slot.key1, slot.key2 = (
        alert.verdict,
        alert.key0,
        alert.key1,
        alert.key2,
    )
    slot.is_large, slot.first_time, slot.last_time = alert.is_large, alert.time, alert.time
    slot.count, slot.number = 0, limiter.opened
    limiter.opened += 1
    return index
