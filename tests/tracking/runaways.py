"""MAD-X scripts that would never end, or fill the memory. They follow the definition of a `q` and a `d`."""


def doubling(template, count):
    return "".join(template.format(i=i + 1, j=i) for i in range(count))


RUNAWAYS = {
    "repetition": "s: line=(1000000000*q);",
    "nested repetition": "s: line=(1000*(1000*(1000*q)));",
    "doubling lines": "l0: line=(q);" + doubling("l{i}: line=(l{j}, l{j});", 60),
    "doubling nothing": "l0(x): line=(0*x);"
    + doubling("l{i}(x): line=(l{j}(x), l{j}(x));", 40)
    + "s: line=(l40(q));",
    "deep lines": "l0: line=(q);" + doubling("l{i}: line=(l{j});", 2000),
    "doubling sequences": "l0: sequence, l=0; endsequence;"
    + doubling("l{i}: sequence, l=0; l{j}, at=0; l{j}, at=0; endsequence;", 60),
    "deep sequences": "l0: sequence, l=0; endsequence;"
    + doubling("l{i}: sequence, l=0; l{j}, at=0; endsequence;", 2000),
    "sequence in itself": "s: sequence, l=1; endsequence; s: sequence, l=1; s, at=.5; endsequence;",
    "parentheses": f"x = {'(' * 100000}1{')' * 100000};",
    "parentheses in a line": f"s: line={'(' * 100000}q{')' * 100000};",
    "blocks": "if (1 < 2) {" * 20000 + "}" * 20000,
    "empty loop": "while (1 < 2) {}",
    "nested loops": "i=0; while (i < 9999) { j=0; while (j < 9999) { j=j+1; } i=i+1; }",
    "defining loop": "m(nn): macro={ qnn: q, k1=nn/3; }; i=0; while (1 < 2) { exec, m($i); i=i+1; }",
    "placing loop": "m(nn): macro={ qnn: q, at=nn; }; s: sequence, l=9; i=0;"
    "while (i > -1) { j=0; while (j < 9) { exec, m($i); i=i+1; j=j+1; } }",
    "loop after a long file": f"title, '{'x' * 5_000_000}'; while (1 < 2) {{ {'x = sin(1)^2;' * 50} }}",
    "loop of lines": "while (1 < 2) { s: line=(q, 2*d, -(q, d)); }",
    "recursive macro": "m: macro={ exec, m; }; exec, m;",
    "growing macro": "m(xx): macro={ exec, m(xxxxxxxx); }; exec, m(a);",
    "call cycle": 'call, file="ring.madx";',
}
