"""Numbers with bounds, which are checked when a record is read."""

from typing import Annotated

from pydantic import Field

Cost = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Date = Annotated[float, Field(ge=0, lt=1e11)]
Share = Annotated[float, Field(ge=0, le=1)]
