"""No module imports itself through others at run time, even from inside a function."""

from graphlib import TopologicalSorter

import grimp


def test_there_is_no_import_cycle():
    graph = grimp.build_graph("gnnpipe", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A CycleError lists the modules of a cycle.
    assert order.index("gnnpipe.errors") < order.index("gnnpipe.pipeline.driver")
