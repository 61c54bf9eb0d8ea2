"""Other people's programs under `record --heap`. Target: the output and status of the plain run."""

import json
import shutil
import subprocess
from collections.abc import Iterator

from measure import EMBERLINE, SCRATCH, WORKLOADS, Command, record, table

SOURCES = {
    "Sum.java": "class Sum { public static void main(String[] a) { System.out.println("
    "java.util.stream.LongStream.range(0, 50000000).parallel().sum()); System.exit(3); } }",
    "sum.go": 'package main\nimport "fmt"\nfunc main() { c := make(chan int)\n'
    "for i := 0; i < 999; i++ { go func() { c <- len(make([]int, 1<<16)) }() }\n"
    "n := 0; for i := 0; i < 999; i++ { n += <-c }; fmt.Println(n) }",
    "sum.rs": 'fn main() { println!("{}", (0..99u64).map(|n| n.to_string()).collect::<String>()) }',
    "Makefile": f"VPATH = {WORKLOADS}\nall: cpu_truth.o heap_truth.o cpu_cases.o alloc_churn.o\n"
    "\tcat $^ | cksum; rm $^",
}

# Each runs if its first word is installed. vulkaninfo's list of layers is cut, since ours is in it.
SCRIPTS = [
    "bash -c 'trap \"echo caught\" USR1; kill -USR1 $$; seq 99999 | sort -r | head -3; exit 7'",
    "dash -c 'for i in 1 2 3; do (echo $i) & wait; done; kill -TERM $$'",
    f"g++ -O1 -S {WORKLOADS}/templates.cpp -o - | cksum",
    f"clang-19 -O2 -S {WORKLOADS}/cpu_cases.c -o - | cksum",
    "rustc -O sum.rs && ./sum",
    "make -s -j4",
    f"sqlite3 :memory: '.read {WORKLOADS}/job.sql'",
    "python3 -c 'import numpy; a = numpy.arange(1e6).reshape(1000, -1); print((a @ a)[9, 9])'",
    'node -e \'console.log(require("zlib").gzipSync("ab".repeat(1e7)).length)\'',
    "java Sum.java",
    "go build -o sum-go sum.go && ./sum-go",
    "ldconfig -p | cksum",
    "perl -e 'if (fork) { wait; print $? } else { @a = map { \"x$_\" } 1..1e5; exit 2 }'",
    "git init -q r && cp *.go r && git -C r add . && git -C r write-tree; rm -rf r",
    "xz -T2 -1 < /usr/bin/bash | xz -d | cksum",
    "vim -es -u NONE +%s/n/N/g +%p +q! sum.go",
    "vulkaninfo --summary | sed -n '/^Devices/,$p'",
    "vkcube --c 30",
    "chromium --headless --no-sandbox --dump-dom 'data:text/html,<script>document.write(6*7)</script>'",
]


def rows() -> Iterator[list[str]]:
    for name, text in SOURCES.items():
        (SCRATCH / name).write_text(text)
    for script in SCRIPTS:
        name = script.split()[0]
        if not shutil.which(name):
            yield [name, "not installed", "", ""]
            continue
        shell = ["xvfb-run", "-a"] * (name == "vkcube") + ["sh", "-c", script]
        commands: list[Command] = [
            shell,
            record("program.ember", "--quiet", "--heap", "--", *shell),
        ]
        plain, recorded = (
            subprocess.run(command, cwd=SCRATCH, capture_output=True, timeout=300, check=False)
            for command in commands
        )
        same = (plain.stdout, plain.returncode) == (recorded.stdout, recorded.returncode)
        report = subprocess.check_output([EMBERLINE, "report", "--json", SCRATCH / "program.ember"])
        count = json.loads(report)["totals"]["heap-allocations"]
        yield [name, "same" if same else "DIFFERENT", str(plain.returncode), f"{count:,}"]


if __name__ == "__main__":
    table(["Program", "output and status", "status", "allocations"], rows())
