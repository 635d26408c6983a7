"""List the benchmarks and their parts: `python -m benchmarks`."""

import ast
from pathlib import Path

print("Run one with `python -m benchmarks.NAME [PART ...]`. Without a part, it runs all of its parts.\n")
for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    if "__main__" in (source := path.read_text()):
        module = ast.parse(source)
        names = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
        parts = [name.removeprefix("benchmark_") for name in names if name.startswith("benchmark_")]
        print(path.stem, *(f"[{part}]" for part in parts if "run_benchmarks(" in source and len(parts) > 1))
        print("   ", ast.get_docstring(module).splitlines()[0].partition(": `python")[0].removesuffix(".") + ".")
