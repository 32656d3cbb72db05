/* A C user's program: one zero query weighs two values alike. */
#include <hostattn/c_api.h>

#include <stdio.h>

static hostattn_tensor column(float* data, int64_t tokens) {
  const hostattn_tensor tensor = {
      data, HOSTATTN_F32, HOSTATTN_ND, {1, 1, tokens, 1}, {0, 0, sizeof *data, sizeof *data}};
  return tensor;
}

int main(void) {
  float zeros[2] = {0, 0};
  float values[2] = {2, 4};
  float out = 0;
  hostattn_args args;
  hostattn_args_init(&args, sizeof args);
  args.q = column(zeros, 1);
  args.k = column(zeros, 2);
  args.v = column(values, 2);
  args.out = column(&out, 1);
  if (hostattn_attention(&args) != HOSTATTN_OK) puts(hostattn_last_error());
  printf("%g on %s\n", out, hostattn_isa());
  return out == 3 && hostattn_version() == HOSTATTN_VERSION ? 0 : 1;
}
