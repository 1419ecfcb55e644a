"""Hyper-parameters: their common part, and the bounds that keep a mistaken one from exhausting memory."""

from __future__ import annotations

from typing import Annotated, Any, Self

from ase.data import chemical_symbols
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.irreps import MAX_DEGREE, format_irreps, parse_irreps

MAX_WIDTH = 4096


def _symbols(elements: Any) -> list[str]:
    known: dict[str | int, str] = {key: x for number, x in enumerate(chemical_symbols) for key in (number, x)}
    given = elements.tolist() if hasattr(elements, "tolist") else elements
    if not isinstance(given, list | tuple) or not all(isinstance(x, str | int) and x in known for x in given):
        raise ValueError(f"expected a list of chemical symbols or atomic numbers, got {elements!r}")
    symbols = [known[element] for element in given]
    if len(set(symbols)) < len(symbols):
        raise ValueError(f"an element is listed twice in {symbols}")
    return symbols


def _irreps(text: str) -> str:
    irreps = parse_irreps(text)
    if max(channels for channels, _ in irreps) > MAX_WIDTH:
        raise ValueError(f"at most {MAX_WIDTH} channels are allowed")
    return format_irreps(irreps)


Positive = Annotated[FiniteFloat, Field(gt=0)]
Cutoff = Annotated[FiniteFloat, Field(gt=0, le=30)]  # Å
Power = Annotated[FiniteFloat, Field(ge=2, le=100)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
Depth = Annotated[int, Field(ge=0, le=16)]
Layers = Annotated[int, Field(ge=1, le=16)]
Degree = Annotated[int, Field(ge=0, le=MAX_DEGREE)]
IrrepsText = Annotated[str, AfterValidator(_irreps)]


class Settings(BaseModel):
    """Fields have the names that the upstream code gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    elements: Annotated[list[str], BeforeValidator(_symbols)] = []

    @classmethod
    def checked(cls, values: dict[str, Any], model: str) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]}: no such setting (there are {', '.join(cls.model_fields)})"
                if fault["type"] == "extra_forbidden"
                else ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
                + f", got {fault['input']!r}" * (fault["type"] != "value_error")
                for fault in error.errors()
            ]
            raise FFEngineError(f"{model}: {'; '.join(faults)}") from None
