"""Evaluates instructions by what tinygrad's wheel says of them.

Usage: second_source.py WHEELS CASES >RESULTS, both in JSON. An arithmetic instruction is run from
AMD's own pseudocode, translated line by line into Python. A matrix instruction is run by tinygrad's
model of where each element lies.
"""

import ast, json, re, struct, sys

sys.path.insert(0, sys.argv[1])
from tinygrad.runtime import ops_python
from tinygrad.runtime.autogen.amd.cdna.str_pcode import PCODE as CDNA
from tinygrad.runtime.autogen.amd.rdna3.str_pcode import PCODE as RDNA3
from tinygrad.runtime.autogen.amd.rdna4.str_pcode import PCODE as RDNA4

PCODE = {re.sub("_e(32|64)$", "", op.name.lower()): text for table in (RDNA4, RDNA3, CDNA) for op, text in table.items()}
FLOATS = {"f16": ("e", "H"), "f32": ("f", "I")}


class Bits(int):
    """An integer with the pseudocode's `x[high : low]`, `x[bit]` and `x.type`."""

    def __getitem__(self, at):
        high, low = (at.start, at.stop) if isinstance(at, slice) else (at, at)
        return Bits(self >> low & (1 << high - low + 1) - 1)

    def __getattr__(self, kind):
        width = int(kind[1:])
        bits = self[width - 1 : 0]
        if kind in FLOATS:
            return struct.unpack(FLOATS[kind][0], struct.pack(FLOATS[kind][1], bits))[0]
        return Bits(bits - (bits[width - 1] << width)) if kind[0] == "i" else bits


class Float(float):
    f32 = property(float)


def typed(value):
    return Float(value) if isinstance(value, float) else Bits(value)


def insert(old, high, low, kind, value):
    if kind in FLOATS:
        value = struct.unpack(FLOATS[kind][1], struct.pack(FLOATS[kind][0], value))[0]
    mask = (1 << high - low + 1) - 1 << low
    return Bits(old & ~mask | value << low & mask)


def expression(text):
    text = re.sub(r"\b\d+'[A-Z]\(", "(", text)
    text = re.sub(r"\b(?:\d+')?(0x[0-9a-f]+|\d+(?:\.\d+)?)(?:ULL|U|F)?\b", r"\1", text)
    text = re.sub(r"\{ (.*), (.*) \}", r"Bits(\1 << 32 | \2)", text)
    text = re.sub(r"\bin\b", "in_", text).replace("&&", "and").replace("||", "or")
    text = re.sub(r"!(?!=)", "not ", text)
    return re.sub(r"^(.*) \? (.*) : (.*)$", r"\2 if \1 else \3", text)


def statement(line):
    if m := re.fullmatch(r"declare (\w+) : \d+'\w(?:\[(\d)\])?", line):
        return f"{expression(m[1])} = " + (f"[0] * {m[2]}" if m[2] else "Bits(0)") if m[1] != "S" else "pass"
    if m := re.fullmatch(r"(\w+) = lambda\((.*)\) \(", line):
        return f"def {m[1]}({m[2]}):"
    if m := re.fullmatch(r"(if|elsif) (.*) then", line):
        return f"{m[1].replace('elsif', 'elif')} {expression(m[2])}:"
    if m := re.fullmatch(r"for i in 0 : (\d) do", line):
        return f"for i in range({m[1]} + 1):"
    if line == "else" or line.startswith("return"):
        return "else:" if line == "else" else expression(line)
    name, high, low, kind, operator, value = re.fullmatch(r"(\w+(?:\[i\])?)(?:\[(\d+) : (\d+)\])?(?:\.(\w+))? (\+?)= (.*)", line).groups()
    name, value = expression(name), expression(value)
    if high is None and kind is None:
        return f"{name} = typed({name + ' + ' if operator else ''}({value}))"
    return f"{name} = insert({name}, {high or int(kind[1:]) - 1}, {low or 0}, {kind!r}, {value})"


def translate(pcode):
    lines, depth = [], 0
    for line in (line.split("//")[0].strip().rstrip(";") for line in pcode.splitlines()):
        if line.startswith("end"):
            depth -= 1 + line.count(")")
        elif line:
            depth -= line.startswith("els")
            lines.append("    " * depth + statement(line))
            depth += lines[-1].endswith(":")
    return "\n".join(lines)


class Mode:
    IEEE = True


def arithmetic(name, sources, scc):
    a, b, c = map(Bits, sources)
    same = lambda value: value
    scope = dict(
        Bits=Bits, typed=typed, insert=insert, S0=a, S1=b, S2=c, S=[a, b, c], SIMM16=a, SCC=Bits(scc),
        D0=b if name.startswith("s_") else c, OPSEL=Bits(0), OPSEL_HI=Bits(0), WAVE_MODE=Mode,
        signext=same, i8_to_i32=same, f16_to_f32=same, f32_to_f16=same, u32_to_f32=float, v_max_f32=max,
        f32_to_u32=lambda x: min(max(int(x), 0), 2**32 - 1), u32_to_u16=lambda x: min(x, 2**16 - 1),
        isNAN=lambda x: x != x, isSignalNAN=lambda x: x != x, fma=lambda x, y, z: x * y + z,
    )
    exec(translate(PCODE[name]), scope)
    return [int(scope["D0"]), bool(scope["SCC"])]


def matrix(name, a, b, c):
    """Each operand is a list of elements, and each of those has a value for each lane."""
    wanted = "device == 'AMD' and threads == 64" if "mfma" in name else "device == 'AMD'"
    nodes = ast.walk(ast.parse(open(ops_python.__file__).read()))
    branch = next(node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == wanted)
    scope = {"dims": (16, 16, 16)}
    exec(compile(ast.Module([node for node in branch.body if isinstance(node, ast.FunctionDef)], []), "", "exec"), scope)
    lanes, layout = len(a[0]), (scope[name] for name in ("a_elem", "b_elem", "c_map"))
    return ops_python.generic_wmma_helper([a, b, c], lanes, lanes, 16, len(a), len(b), len(c), *layout)


json.dump([(matrix if "16x16" in case[0] else arithmetic)(*case) for case in json.load(open(sys.argv[2]))], sys.stdout)
