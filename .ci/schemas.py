"""Rewrites src/graph/operators/schemas.txt from the schemas that onnx and onnxruntime register.

With --check, it only says whether that file is up to date.
"""

import sys
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from string import ascii_lowercase

import onnx
from onnxruntime.capi import _pybind_state as runtime

TABLE = Path(__file__).parent.parent / "src/graph/operators/schemas.txt"
HEADER = """\
# Made by .ci/schemas.py. Each line has an operator, the opset from which it holds, the inputs, and the outputs.
# A number is ONNX's code of the only type that the slot takes. Slots with the same letter have the same type.
# The letter is in lower case if that type may be float32 or float16.
"""
CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}
BOTH_FLOATS = {"tensor(float)", "tensor(float16)"}


def signature(schema: onnx.defs.OpSchema | runtime.schemadef.OpSchema) -> str:
    constraints = {each.type_param_str: set(each.allowed_type_strs) for each in schema.type_constraints}
    letters: dict[str, str] = {}

    def slot(name: str) -> str:
        types = constraints.get(name, {name})
        if len(types) == 1 and types <= CODES.keys():
            return str(CODES[min(types)])
        letter = letters.setdefault(name, ascii_lowercase[len(letters)])
        return letter if types >= BOTH_FLOATS else letter.upper()

    type_name = attrgetter("type_str" if isinstance(schema, onnx.defs.OpSchema) else "typeStr")
    inputs = [slot(type_name(each)) for each in schema.inputs]
    outputs = [slot(type_name(each)) for each in schema.outputs]
    return " ".join([*inputs, ">", *outputs])


def lines() -> Iterator[str]:
    schemas = [*onnx.defs.get_all_schemas_with_history(), *runtime.get_all_operator_schema()]
    by_version = {(schema.domain, schema.name, schema.since_version): schema for schema in schemas}
    previous = None
    for (domain, name, since), schema in sorted(by_version.items()):
        operator = f"{domain}.{name}" if domain else name
        current = (operator, signature(schema))
        if current != previous and not domain.startswith("com.ms.internal"):
            yield f"{operator} {since} {current[1]}\n"
        previous = current


def main() -> None:
    text = HEADER + "".join(lines())
    if "--check" not in sys.argv:
        TABLE.write_text(text)
    elif TABLE.read_text() != text:
        sys.exit(f"{TABLE} is out of date: run .ci/schemas.py")


if __name__ == "__main__":
    main()
