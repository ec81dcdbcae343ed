"""The ``[about]`` table of a study: what a hospital needs to know to decide on it."""

from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import Field

from fedsurv.schema import Line, Schema

Text = Annotated[Line, Field(max_length=4000)]


class About(Schema):
    purpose: Text | None = None
    responsible: Text | None = None
    contact: Text | None = None
    ethics: Text | None = None
    expires: date | None = None  # the last day, in UTC, on which an approval holds

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and datetime.now(UTC).date() > self.expires

    def labelled(self) -> dict[str, str | None]:
        return {
            "Purpose": self.purpose,
            "Responsible": self.responsible,
            "Contact": self.contact,
            "Ethics approval": self.ethics,
            "Expires after": self.expires.isoformat() if self.expires else None,
        }
