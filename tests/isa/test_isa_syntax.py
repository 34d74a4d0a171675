"""What Intel's assembler accepts beyond today's dumps, what older compilers printed, and scopes."""

import pickle
from pathlib import Path

import pytest

from tilejit import isa
from tilejit.isa.__main__ import main

HERE = Path(__file__).parent
HEADER = """.kernel_attr SimdSize=16
.decl V1 v_type=G type=d num_elts=8
.decl A0 v_type=A num_elts=2
.decl odd v_type=P num_elts=16
"""
PRODUCT = "dpas.{0}.{0}.8.8 (M1, 16) ACC.0 ACC.0 B.0 A(0,0)"
ACC = ".decl ACC v_type=G type={} num_elts=128"


def kernel(text, **options):
    (only,) = isa.parse_asm(HEADER + text, **options).kernels
    return only


def immediate(text):
    return kernel(f"mov (M1, 1) V1(0,0)<1> {text}").instructions[0].operands[1]


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("mov(8)V1(0,0)<1>V2(0,0)<1;1,0>", "mov (8) V1(0,0)<1> V2(0,0)<1;1,0>"),
        ("mov .sat ( M1 , 8 ) V1 (0,0) <1> (-) V2 (0,0) <1;1,0>", "mov.sat (M1, 8) V1(0,0)<1> (-)V2(0,0)<1;1,0>"),
        ("( ! odd .all ) mov (1) V1<1> - 1 :d", "(!odd.all) mov (1) V1(0,0)<1> -1:d"),
        ("mov (1) V1(0x1,1+1)<4/2> V2(0,0)<2*4;8,16>>4>", "mov (1) V1(1,2)<2> V2(0,0)<8;8,1>"),
        ("mov (1) r[A0(0)]<1>:d ( abs )r[ A0(1), -2*8 ]<1,0>:F", "mov (1) r[A0(0),0]<1>:d (abs)r[A0(1),-16]<1,0>:F"),
        ("mov (1) r[A0]<1>:d r[A0(1)<1>,4]:d", "mov (1) r[A0(0),0]<1>:d r[A0(1),4]:d"),
        ("mov (1) V1<1> 1.5", "mov (1) V1(0,0)<1> 1.5:f"),
        ("setp (16) odd (1 + 2):uw", "setp (16) odd 3:uw"),
        ("cmp.EQ (16) odd (-)V1(0,0)<1;1,0> ~0:d", "cmp.EQ (16) odd (-)V1(0,0)<1;1,0> -1:d"),
        ("movs (1) T6 (1+1) V1(0,0)<0;1,0>", "movs (1) T6(2) V1(0,0)<0;1,0>"),
        ("addr_add (1) A0(0)<1> & V1 [%sizeof V1 / 2] 0:uw", "addr_add (1) A0(0)<1> &V1[16] 0:uw"),
        ("addr_add (1) A0 &V1 - 4 0:uw", "addr_add (1) A0 &V1[-4] 0:uw"),
        ("addr_add (1) A0(0) <1> &V1 -4:w", "addr_add (1) A0(0)<1> &V1 -4:w"),
        ("addr_add (1) A0(0)<1> (-)&V1+4 0:uw", "addr_add (1) A0(0)<1> (-)&V1+4 0:uw"),
        ("dpas.s8.s8.8.8 (16) C.(2*32) C . 0 B.0 A (1,0)", "dpas.s8.s8.8.8 (16) C.64 C.0 B.0 A(1,0)"),
        ("lsc_load.ugm .ca .ca (16) V1 :d32 [V2+4]:a64", "lsc_load.ugm.ca.ca (16) V1:d32 flat[V2+4]:a64"),
        ("lsc_load.ugm (16) V1.(4):d32 bti (1) [V2] :a32", "lsc_load.ugm (16) V1.4:d32 bti(1)[V2]:a32"),
        ("lsc_load.ugm (16) V1:d32 [%null]", "lsc_load.ugm (16) V1:d32 flat[%null]"),
        ("lsc_load.ugm (16) V1:d32 ss(V3(0,(1+1)))[V2]:a32", "lsc_load.ugm (16) V1:d32 ss(V3(0,(1+1)))[V2]:a32"),
        ("lsc_store_block2d.ugm (1) flat [V2+(0,8)] V1:d8.32x8", "lsc_store_block2d.ugm (1) flat[V2+(0,8)] V1:d8.32x8"),
        ("media_ld.nomod (4*4,2) T6 0:ud 0:ud V1 .0", "media_ld.nomod (16,2) T6 0:ud 0:ud V1.0"),
        ("gather . 4 (8) .mod T6 0:ud V1.0 V2.0", "gather.4.mod (8) T6 0:ud V1.0 V2.0"),
        ("resinfo (M1, 8).RGBA T6 V1.0 V2.0", "resinfo.RGBA (M1, 8) T6 V1.0 V2.0"),
        ("sample_po_b_c.R (8) 0:uw V3 (V4, 1) V1.0 V2.0", "sample_po_b_c.R (8) 0:uw V3 (V4, 1) V1.0 V2.0"),
        ("switchjmp (1) V1(0,0)<0;1,0>(a b)", "switchjmp (1) V1(0,0)<0;1,0> (a b)"),
        ("goto (M1, 1) for.body", "goto (M1, 1) for.body"),
        ("qf_cvt (8) V1(0,0)<1> V2(0,0)<1;1,0>", "qf_cvt (8) V1(0,0)<1> V2(0,0)<1;1,0>"),
        ('.file"a.cl"', 'FILE "a.cl"'),
        (".loc 12", "LOC 12"),
        (r"FILE C:\my kernels\a.cpp", r'FILE "C:\\my kernels\\a.cpp"'),
        ("mov (1) \\\n V1(0,0)<1> \\ \n 0:d", "mov (1) V1(0,0)<1> 0:d"),
        ("mov (1) /* to\n\n */ V1(0,0)<1> 0:d", "mov (1) V1(0,0)<1> 0:d"),
        ("{ ret (1) } // done \\", "ret (1)"),
    ],
)
def test_other_spellings(written, printed):
    first, last = kernel(written + "\nbarrier").instructions
    assert (str(first), first.line, last.line) == (printed, 5, 6 + written.count("\n"))
    assert first.info and isa.OperandKind.UNKNOWN not in {operand.kind for operand in first.operands}


def test_a_comment_over_two_lines_does_not_join_two_instructions():
    assert [(each.line, str(each)) for each in isa.parse_asm("barrier /*\n*/ yield").instructions] == [
        (1, "barrier"),
        (2, "yield"),
    ]


def test_newer_instructions_have_the_same_operands():
    assert kernel("tanh (8) V1<1> V2(0,2*2) <1;1,0>").instructions[0].operand_texts == ("V1(0,0)<1>", "V2(0,4)<1;1,0>")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0x3f800000:F", 1.0),
        ("0XC000:HF", -2.0),
        ("0xffff:W", -1),
        ("1:Bool", 1),
        ("1065353216:f", 1.0),
        ("1:df", 5e-324),
        ("-0x3f800000:f", -1.0),
        ("1e+3:f", 1000.0),
        ("-2.5E-1:df", -0.25),
        ("-1:ub", 255),
        ("010:d", 10),
    ],
)
def test_immediates(text, value):
    assert (immediate(text).value, immediate(text).type) == (value, text.partition(":")[2].lower())


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4 - 1 - 1", 12),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("1 << 2 + 1", 8),
        ("-8 >> 1", -4),
        ("-1 >>> 60", 15),
        ("1 << 63", -(2**63)),
        ("1 & 2 | 4", 0),  # C would give 4
        ("3 ^ 1 | 2", 0),
        ("(2 > 1) + (2 >= 3) + (1 < 2) + (1 <= 1) + (1 == 1) + (1 != 1)", 4),
        ("!0 + ~0x0F", -15),
        ("0 ? 1 : 1 ? 2 : 3", 2),
        ("%sizeof V1 + %sizeof(A0)", 36),
        ("35 %%DispatchSimd", 3),
    ],
)
def test_expressions(expression, value):
    assert immediate(f"({expression}):q").value == value


def test_the_size_of_a_register_must_be_given(tmp_path, capsys):
    line = ".decl V2 v_type=G type=d num_elts=%sizeof GRF / 4"
    assert kernel(line, grf_size=64).declarations["V2"].num_elts == 16
    with pytest.raises(isa.AsmError, match="give grf_size"):
        kernel(line)
    with pytest.raises(ValueError, match="32 or 64"):
        kernel(line, grf_size=128)
    (tmp_path / "a.visaasm").write_text(line)
    main([str(tmp_path / "a.visaasm"), "--grf-size", "32"])
    assert "variables" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("v_type = G type = Bool num_elts = 2 * 4 align = 2GRF", "v_type=G type=bool num_elts=8 align=2GRF"),
        ("v_type=G type=HF8 num_elts=0x10 align=4*8", "v_type=G type=hf8 num_elts=16 align=32"),
        ("v_type=G type=d num_elts=1 align=%sizeof(GRF)", "v_type=G type=d num_elts=1 align=%sizeof(GRF)"),
        (
            "v_type=G type=b num_elts=%sizeof(V1)alias=< V1 , 8>>1 >attrs={Scope = 1}",
            "v_type=G type=b num_elts=32 alias=<V1, 4> attrs={Scope = 1}",
        ),
        ("v_type=T num_elts=1 v_name= attrs={Input}", "v_type=T num_elts=1 attrs={Input}"),
        ("v_type=F type=d num_elts=1 .attr Scope=1 .attr Input=", "v_type=F type=d num_elts=1 attrs={Scope=1, Input=}"),
        ("v_type=VME num_elts=1 v_name=vme", "v_type=VME num_elts=1 v_name=vme"),
    ],
)
def test_declarations(written, printed):
    assert str(kernel(f".decl X {written}").declarations["X"]) == f".decl X {printed}"


def test_inputs_and_attributes():
    read = kernel(r"""
        .input V1 size=32
        .input V1 offset = 2 * 32
        .implicit_LOCAL_ID V1 offset=0x20 size=%sizeof V1 attrs={Input}
        .kernel_attr SLMSize = 0x10 * 2
        .kernel_attr Name="\101\x9\x42"
        .kernel_attr Empty=
    """)
    assert [each[2:] for each in read.inputs] == [(0, 32, None), (64, None, None), (32, 32, "LOCAL_ID")]
    assert read.attributes == {"SimdSize": 16, "SLMSize": 32, "Name": "A\tB", "Empty": True}


def test_the_header_of_an_old_dump():
    listing = isa.parse_asm("""
        .version 3 . 6
        .global_function blur<float, 4>
        .resolvedIndex 1
        .funcdecl helper 0
        .parameter V32 offset=32 size=4
        .return d
        .kernel_attr AsmName=my blur_1.asm
        .kernel_attr Target=3d
        .function blur.entry_0
    """)
    (old,) = listing.kernels
    assert (listing.version, old.name, old.function_declarations) == ("3.6", "blur<float, 4>", ["helper"])
    assert (old.inputs[0][1:], old.functions[0].name) == (("V32", 32, 4, None), "blur.entry_0")
    assert old.attributes == {"AsmName": "my blur_1.asm", "Target": "3d"}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("mov (1) V1<1> (1/0):d", "division by zero"),
        ("mov (1) V1<1> (1+):d", "operand 2 is malformed"),
        ("mov (1) V1(0-1,0)<1> 0:d", "operand 1 is malformed"),
        ("mov (1) V1<1> %sizeof V9:d", "not V9"),
        ("mov (1) V1<1> %DispatchSimd:d", "SimdSize"),
        pytest.param("mov (1) V1<1> " + "~" * 5000 + "1:d", "nested too deeply", id="deep"),
        ("call (1) sub%routine", "operand 1 is malformed"),
        ("goto (1) [ a", "unmatched"),
        ("oword_ld (1) T6 0:ud V1.", "operand 3 is malformed"),
        ("bdpas.bf8 (16) C.0 C.0 B.0 A.0 S(0,0) S(0,0)", "two precisions"),
        ("bdpas.bf8.bf8.8.8 C.0 C.0 B.0 A.0 S(0,0) S(0,0)", "execution size"),
        (".decl V1 v_type=G type=d num_elts=-1", "cannot be -1"),
        (".decl V1 v_type=G type=d num_elts=1 alias=<V2>", "expected a line such as"),
        (".decl V1 v_type=G type=d num_elts=1 alias=", "expected a line such as"),
        (".decl V1 v_type=G type=d num_elts=1 colour=red", "expected a line such as"),
        (".input V1 offset=", "expected a line such as"),
    ],
)
def test_errors(line, reason):
    with pytest.raises(isa.AsmError, match=reason):
        isa.parse_asm(line)


def test_each_scope_has_its_own_names():
    floats, integers = PRODUCT.format("bf"), PRODUCT.format("s8")
    lines = ["{", ACC.format("f"), floats, "}", "{ " + ACC.format("d") + " attrs={Input}", integers + "}", integers]
    listing = isa.parse_asm("\n".join(lines))
    assert [each.output_type for each in listing.dpas()] == ["float32", "int32", "undeclared"]
    assert [each.type_name for each in listing.kernels[0].all_declarations] == ["f", "d"]
    assert pickle.loads(pickle.dumps(listing)) == listing
    for changed in ("type=f", "type=d"):
        assert isa.compare(listing, isa.parse_asm("\n".join(lines).replace(changed, "type=ud")))


def test_an_inner_name_hides_an_outer_one_until_its_scope_ends():
    use = PRODUCT.format("bf")
    lines = [ACC.format("f"), "{", use, ACC.format("bf"), "{{", use, ACC.format("hf"), use + " } }", use, "}", use]
    listing = isa.parse_asm("\n".join(lines))
    assert [each.output_type for each in listing.dpas()] == ["float32", "bfloat16", "float16", "bfloat16", "float32"]
    assert listing.kernels[0].declarations["ACC"].line == listing.kernels[0].declaration_at("ACC", 11).line == 1


def test_scopes_decide_sizes_and_predicates():
    inner = "{\n.decl V1 v_type=G type=b num_elts=1 attrs={Input}}\n"
    assert kernel(inner + "mov (1) V1<1> %sizeof V1:d").instructions[0].operands[1].value == 32
    with pytest.raises(isa.AsmError, match="operand 1"):
        kernel("{ .decl flag v_type=P num_elts=1 }\nsetp (1) flag 0:uw")


def test_a_brace_in_a_string_is_text():
    read = kernel('{ .decl X v_type=P num_elts=1 attrs={Name="}"}\nFILE "{" }')
    assert (read.declaration_at("X", 6).attrs, read.declaration_at("X", 7)) == ('Name="}"', None)


def test_inline_assembly_reads_as_the_compiler_read_it():
    """The first dump has the assembly as kernels/inline_scopes.cl wrote it; the second is the compiler's reprint."""
    written = isa.read_asm(HERE / "inline_scopes.pvc.inline.visaasm")
    printed = isa.read_asm(HERE / "kernels" / "inline_scopes.pvc.visaasm")

    def arithmetic(listing):
        uses = [each.operands for each in listing.instructions if "ACC(0,0)<1>" in each.operand_texts]
        return [[operand[1:] for operand in operands] for operands in uses]

    assert arithmetic(written) == arithmetic(printed) and len(arithmetic(printed)) == 3
    expected = [(8, 16, 16, "bfloat16", "bfloat16", "float32"), (8, 16, 32, "int8", "int8", "int32")]
    assert [each[1:] for each in written.dpas()] == [each[1:] for each in printed.dpas()] == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([ACC.format("f"), ACC.format("bf"), ACC.format("d"), PRODUCT.format("bf")], ["bfloat16 or float32"]),
        ([ACC.format("f"), PRODUCT.format("bf"), ACC.format("bf"), PRODUCT.format("bf")], ["float32", "bfloat16"]),
        ([ACC.format("f"), ACC.format("d"), "{", ACC.format("bf"), PRODUCT.format("bf")], ["bfloat16"]),
    ],
)
def test_a_name_declared_twice_in_one_scope(lines, expected):
    assert [each.output_type for each in isa.parse_asm("\n".join(lines)).dpas()] == expected


def test_the_same_text_can_declare_another_size():
    text = ".decl X v_type=G type=b num_elts=%sizeof V1\n"
    read = kernel(text + "{\n.decl V1 v_type=G type=w num_elts=1\n" + text)
    assert [each.num_elts for each in read.all_declarations if each.name == "X"] == [32, 2]
