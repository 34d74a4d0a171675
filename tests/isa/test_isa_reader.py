"""The reader on real dumps, on every text form, and on untidy and damaged input."""

import gc
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tilejit import isa
from tilejit.isa import InstType, Opcode, OperandKind

HERE = Path(__file__).parent
COUNTS = json.loads((HERE / "dumps" / "counts.json").read_text())["files"]
REAL = sorted(HERE.glob("*/*.visaasm"))
FORMS = HERE / "message_forms.visaasm"
ARITHMETIC = (InstType.MOV, InstType.ARITH, InstType.LOGIC, InstType.COMPARE, InstType.ADDRESS)


def only(line):
    (instruction,) = isa.parse_asm(line).instructions
    return instruction


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name):
    listing, expected = isa.read_asm(HERE / "dumps" / name), COUNTS[name]
    assert listing.mix().by_mnemonic == expected["mnemonics"]
    assert (len(listing.instructions), len(listing.labels)) == (expected["instruction_lines"], expected["label_lines"])
    assert listing.instructions[-1].id == expected["last_id"]


@pytest.mark.parametrize("path", REAL, ids=lambda path: path.name)
def test_real_dumps_resolve_and_print_back(path):
    listing, lines = isa.read_asm(path), path.read_text().split("\n")
    assert listing.instructions and not listing.unknown
    assert listing.instructions[-1].id + 1 == len(listing.instructions) + len(listing.labels)
    for statement in [*listing.instructions, *listing.kernels[0].declarations.values()]:
        assert str(statement).split() == lines[statement.line - 1].partition("///")[0].split()
    assert OperandKind.UNKNOWN not in {operand.kind for each in listing.instructions for operand in each.operands}


def test_every_message_form():
    listing, lines = isa.read_asm(FORMS), FORMS.read_text().split("\n")
    for instruction in listing.instructions:
        name, count = lines[instruction.line - 1].split()[-2:]
        assert (instruction.desc.name, len(instruction.operands)) == (name, int(count)), instruction
        assert OperandKind.UNKNOWN not in {operand.kind for operand in instruction.operands}
    seen = {each.info for each in [*listing.instructions, *listing.labels]}
    assert {info.type for info in set(isa.ISA_INST_TABLE) - seen} <= {*ARITHMETIC, InstType.RESERVED}


def test_every_arithmetic_form():
    for info in isa.ISA_INST_TABLE:
        if info.type in ARITHMETIC:
            line = f"{info.name}.sat (M1, 8)" + " V1(0,0)<1>" * info.n_dsts + " V2(0,0)<8;8,1>" * info.n_srcs
            assert only(line).info is info


def test_every_lsc_operation():
    for parent, unit in ((Opcode.LSC_UNTYPED, "slm"), (Opcode.LSC_TYPED, "tgm")):
        for sub in isa.get_sub_inst_table(parent):
            instruction = only(f"{sub.name}.{unit} (M1, 8) V1:d32 flat[V2]:a32 %null %null")
            assert instruction.desc is sub and instruction.info.op is parent


def test_parts_of_an_instruction():
    instruction = only("\n  (!P3.any) cmp.lt (M5_NM, 16) P1 V1(0,0)<1;1,0> 0x0:d   /// $12")
    assert (instruction.line, instruction.id, instruction.mnemonic, instruction.suffixes) == (2, 12, "cmp", ("lt",))
    assert (instruction.predicate, instruction.exec_size) == (("P3", True, "any"), (16, 5, True))
    assert only("oword_ld (4) T6 0x0:ud V1.0").exec_size == (4, None, False)
    assert only("barrier").exec_size is None


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("(~)%r0(1, 2)<8; 4, 2>", {"name": "%r0", "modifier": "~", "offsets": (1, 2), "region": (8, 4, 2)}),
        ("r[A0(1),-32]<1,0>:uw", {"name": "A0", "offsets": (1, -32), "region": (1, 0), "type": "uw"}),
        ("&V1[64]", {"name": "V1", "offsets": (64,)}),
        ("V1.64:d16.2x16x8nt", {"name": "V1", "offsets": (64,), "type": "d16.2x16x8nt"}),
        ("bti(0x2)[V2+0x4]:a32", {"name": "bti", "binding": "0x2", "value": "V2+0x4", "type": "a32"}),
        ("bti(0x2)", {"kind": OperandKind.LSC_ADDRESS}),
        ("0xffffffff:w", {"value": -1}),
        ("0xffffffff:ud", {"value": 2**32 - 1}),
        ("0xc000:hf", {"value": -2.0}),
        ("0x3fc0:bf", {"value": 1.5}),
        ("0x3ff8000000000000:df", {"value": 1.5}),
        ("0x38:hf8", {"value": 0x38, "type": "hf8"}),
        ("-2.5e1:f", {"value": -25.0}),
        (r'"caf\xc3\xa9\t\"x\"\\.cl"', {"value": 'café\t"x"\\.cl'}),
    ],
)
def test_parts_of_an_operand(text, parts):
    assert {name: getattr(isa.parse_operand(text), name) for name in parts} == parts


def test_operands_are_of_their_kind():
    assert [isa.parse_operand(kind.value).kind for kind in OperandKind] == list(OperandKind)


def test_kernels_and_functions():
    text = "".join((HERE / "kernels" / f"recursion{part}.pvc.visaasm").read_text() for part in ("", ".callee"))
    kernel, callee = isa.parse_asm(text + '//Platform: PVC\n//Build option: "-a"\n').kernels
    assert (kernel.name, kernel.is_function, kernel.function_declarations) == ("recursion", False, ["ackermann"])
    assert (callee.name, callee.is_function, kernel.attributes["Target"]) == ("ackermann", True, "3d")
    (function,) = callee.functions
    assert [label.info.op for label in function.labels[:2]] == [Opcode.SUBROUTINE, Opcode.LABEL]
    assert all(function.instructions[label.position].line == label.line + 1 for label in function.labels)


def test_assembly_written_by_hand():
    (kernel,) = isa.parse_asm("""
        .kernel copy  /* a comment
            // "over" two lines */ .kernel_attr NoBarrier
        .decl is_odd v_type=P num_elts=8 attrs={Input, Scope=1}
        .implicit_LOCAL_SIZE V1 offset=32 size=12
        {
        cmp.eq /* odd */ (NoMask, 8) is_odd V1(0, 0)<1; 1, 0> 1:d
        }
    """).kernels
    assert (kernel.name, kernel.attributes, kernel.inputs[0].implicit) == ("copy", {"NoBarrier": True}, "LOCAL_SIZE")
    assert kernel.declarations["is_odd"].attrs == "Input, Scope=1"
    assert kernel.instructions[0].operand_texts == ("is_odd", "V1(0, 0)<1; 1, 0>", "1:d")


@pytest.mark.parametrize(
    "line",
    [
        "tanh (M1, 16) V1(0,0)<1> V2(0,0)<1;1,0>",
        "(P1) raw_sendg 0xF (M1, 16) V1.0/64 V2.0/128 %null.0/0 0x0:uq 0x0:uq 0x4000",
        "lsc_atomic_bfadd.ugm (M1, 16) V1:d16u32 flat[V2]:a64 V3 %null",
        "lsc_load.urb (M1, 16) V1:d32 flat[V2]:a32",
    ],
)
def test_newer_instructions_are_kept_and_reported(line):
    listing = isa.parse_asm(f"barrier\n{line}")
    (unknown,) = listing.unknown
    assert (unknown.line, unknown.info, unknown.desc, str(unknown)) == (2, None, None, line)
    assert listing.mix().by_category == {"sync": 1, "unknown": 1}
    assert "Unknown instructions" in str(listing)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("add (M1, 16) V1(0,0)<1> V2(0,0)<1;1,0>", "takes 3 operands, not 2"),
        ("mov (M1, 16) V1(0,0)<1> 0x1:d 0x2:d", "takes 2 operands, not 3"),
        ("mov (M1, 16) V1(0,0)<1> V2(0,0)<1;1", "operand 2 has an unmatched bracket"),
        ("mov (M1, 16) V1(0,0)<1> V2", "operand 2 is malformed"),
        ("mov (M1, 16) V1(0,0)<1> 0x1:zz", "operand 2 is malformed"),
        ("mov (M1, 16) V1(0,0)<1> 0x1:", "type after the colon"),
        ("mov V1(0,0)<1> 0x1:d", "needs an execution size"),
        ("mov (M9, 16) V1(0,0)<1> 0x1:d", "M1 to M8"),
        ("mov (M1, 12) V1(0,0)<1> 0x1:d", "power of two"),
        ("(P1.some) ret (M1, 1)", "expected a predicate"),
        ("goto (M1, 1)", "at least 1"),
        ("lsc_load (M1, 16) V1:d32 flat[V2]:a64", "memory unit"),
        ("dpas.bf.bf.8 (M1, 16) V1.0 V1.0 V2.0 V3(0,0)", "repeat count"),
        ('FILE "a.cl', "unmatched"),
        (".decl V1 v_type=G num_elts=1", "a type"),
        (".input V1 offset=x", "offset=64"),
        (".dcl V1", "unknown directive"),
        ("/* ret", "never ends"),
        ("<html>", "expected a directive"),
    ],
)
def test_malformed_lines_are_located(tmp_path, line, reason):
    path = tmp_path / "bad.visaasm"
    path.write_text(f'.kernel "k"\n\n{line}\nret (M1, 1)\n')
    with pytest.raises(isa.AsmError, match=reason) as caught:
        isa.read_asm(path)
    assert str(pickle.loads(pickle.dumps(caught.value))).startswith(f"{path}:3: ")


UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "trailing blanks": lambda text: text.replace("\n", " \t \n"),
    "indented": lambda text: text.replace("\n", "\n  "),
    "no last newline": lambda text: text.rstrip(),
    "all": lambda text: "\ufeff" + text.replace(" ", "\t").replace("\n", " \r\n"),
}


@pytest.mark.parametrize("change", UNTIDY)
def test_untidy_files_read_the_same(tmp_path, change):
    for path in REAL:
        text = UNTIDY[change](path.read_text())
        (tmp_path / path.name).write_bytes(text.encode())
        assert isa.read_asm(tmp_path / path.name) == isa.parse_asm(text) == isa.read_asm(path)


def test_the_garbage_collector_is_as_it_was_after_an_error():
    threshold = gc.get_threshold()
    with pytest.raises(isa.AsmError):
        isa.parse_asm("<")
    assert gc.isenabled() and gc.get_threshold() == threshold


def test_newer_types_are_kept():
    line = ".decl V1 v_type=G type=e2m1 num_elts=8"
    declaration = isa.parse_asm(line).kernels[0].declarations["V1"]
    assert (declaration.type, str(declaration)) == ("e2m1", line)


def test_other_encodings_must_be_named(tmp_path):
    path = tmp_path / "wide.visaasm"
    path.write_text(FORMS.read_text(), encoding="utf-16")
    with pytest.raises(isa.AsmError, match="UTF-8"):
        isa.read_asm(path)
    assert isa.read_asm(path, encoding="utf-16") == isa.read_asm(FORMS)


SAMPLE_LINES = sorted(
    {line for path in (FORMS, *HERE.glob("kernels/*.visaasm")) for line in path.read_text().split("\n")}
)
JUNK = st.text('()[]<>{}.,;:"\\/*$%&!-=~ \t\n\r\0019xXMP_²٣', max_size=3) | st.text(max_size=2)


@st.composite
def damaged_lines(draw):
    line = draw(st.sampled_from(SAMPLE_LINES) | st.sampled_from(FORMS.read_text().split("\n")))
    line = " ".join(line.split())
    start = draw(st.integers(0, len(line)))
    return line[:start] + draw(JUNK) + line[start + draw(st.sampled_from([0, 1, 2, 8, 200])) :]


@seed(5)
@settings(max_examples=1000, deadline=None, database=None)
@given(st.lists(damaged_lines(), min_size=1, max_size=2).map("\n".join))
def test_damage_meets_only_the_readers_error(text):
    try:
        listing = isa.parse_asm(text, "damaged")
    except isa.AsmError as error:
        assert 1 <= error.line <= 1 + text.count("\n") + text.count("\r")
        assert str(error).startswith(f"damaged:{error.line}: ")
    else:
        assert all(len(each.operands) == len(each.operand_texts) for each in listing.instructions)
        assert str(listing).startswith("damaged") and not isa.compare(listing, listing)


def test_import_is_light():
    heavy = "{'numba', 'llvmlite', 'numpy', 'tabulate'}"
    program = f"import sys, tilejit.isa; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"
