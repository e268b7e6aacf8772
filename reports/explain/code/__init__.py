"""The declarations that a kernel's flags become, in the CuTe DSL and in CuTe C++."""
