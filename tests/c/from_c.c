/* The C interface as a C99 program sees it: one query over two keys, in one call and through a plan. */
#include <hostattn/c_api.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, const char* what) {
  if (holds) return;
  printf("FAILED %s: %s\n", what, hostattn_last_error());
  ++failures;
}

static hostattn_tensor column(void* data, int64_t tokens) {
  const hostattn_tensor tensor = {
      data, HOSTATTN_F32, HOSTATTN_ND, {1, 1, tokens, 1}, {0, 0, sizeof(float), sizeof(float)}};
  return tensor;
}

int main(void) {
  float q = 0;
  float k[] = {0, 0};
  float v[] = {1, 5};
  float out = 0;
  hostattn_args args;
  hostattn_args_init(&args, sizeof args);
  args.q = column(&q, 1);
  args.k = column(k, 2);
  args.v = column(v, 2);
  args.out = column(&out, 1);
  expect(hostattn_version() == HOSTATTN_VERSION, "version");
  expect(hostattn_attention(&args) == HOSTATTN_OK && out == 3, "attention");

  expect(hostattn_workspace_size(&args, 1, &args.workspace_size) == HOSTATTN_OK, "workspace size");
  char* memory = malloc(args.workspace_size + 64);
  if (memory == NULL) return EXIT_FAILURE;
  args.workspace = memory + (64 - (uintptr_t)memory % 64);
  hostattn_plan plan;
  hostattn_job job;
  v[1] = 9;
  expect(hostattn_plan_make(&args, 1, &plan) == HOSTATTN_OK && hostattn_plan_bind(&plan, &args, &job) == HOSTATTN_OK &&
             hostattn_job_run(&job) == HOSTATTN_OK && out == 5,
         "plan");

  args.window_left = -2;
  expect(hostattn_attention(&args) == HOSTATTN_INVALID_ARGUMENT && strstr(hostattn_last_error(), "window_left") != NULL,
         "refusal");
  free(memory);
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
