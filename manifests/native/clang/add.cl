// A vector add that needs no Loom, so that a fault in the runtime can be told from one in the
// compiler. The code objects beside this file are built from it; a test rebuilds them and compares.

kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void add(global const float *x, global const float *y, global float *sum, uint n) {
    uint i = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
    if (i < n) sum[i] = x[i] + y[i];
}
