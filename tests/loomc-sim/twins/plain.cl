kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void ENTRY(global const int *input, global int *output) {
    output[0] = input[0];
}
