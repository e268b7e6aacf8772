"""Other libraries' kernels, which --peers races against tileprof's."""
