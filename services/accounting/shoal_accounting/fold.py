"""The whole logic of accounting: keep the latest report of each row.

Reports are cumulative, so reading one twice, or an old one again, counts nothing twice.
"""

from collections.abc import MutableMapping

import structlog

from shoal.core import row_key
from shoal.errors import NewerFormatError
from shoal.wire.envelope import WireError, pack
from shoal.wire.usage import Usage, unpack_usage

Rows = MutableMapping[bytes, bytes]
"""Each value is an internal record of one `Usage`, and so carries its format's version."""

_logger = structlog.get_logger()


def fold(rows: Rows, record: bytes) -> None:
    """Take in one record of the usage topic. Junk is passed over; a newer format raises."""
    try:
        reports = _read(record)
    except WireError as error:
        _logger.warning("passed over a usage record", cause=str(error))
        return
    for report in reports:
        key = row_key(report.sub_cluster, report.tenant, report.queue, report.user or "").encode()
        (value,) = pack([report])
        old = rows.get(key)
        if old is None or (old != value and _read(old)[0].time <= report.time):
            rows[key] = value


def latest(rows: Rows) -> list[Usage]:
    return [_read(value)[0] for _, value in sorted(rows.items())]


def _read(record: bytes) -> list[Usage]:
    try:
        return unpack_usage(record)
    except WireError as error:
        if isinstance(error.args[0], NewerFormatError):
            raise error.args[0] from None
        raise
