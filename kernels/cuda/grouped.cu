// Routing and grouped products, which only models with stacks compile. Compile with -DBF16=0 or 1.
#include "grouped_gemm.cuh"
#include "grouped_sgmv.cuh"
#include "router.cuh"
#include "slots.cuh"
