#include "harness.h"

static void quantizing(void) {
  float values[4] = {127, -64, 254, 2}, scales[2], back[4];
  int8_t codes[4];
  const qccl_quantized halves = {
      .data = {codes, QCCL_INT8, 4}, .scale = {scales, QCCL_FLOAT32, 2}, .blocks = {.size = 2}};
  qccl_list* list;
  OK(qccl_calibrate(FLOATS(values, 4), &halves, NULL));
  EXPECT(scales[0] > 0.99F && scales[0] <= 1 && scales[1] == 2 * scales[0]);
  scales[0] = 1, scales[1] = 2;
  OK(qccl_quantize_into(FLOATS(values, 4), &halves, NULL));
  HOLDS(int8_t, codes, 127, -64, 127, 1);
  OK(qccl_dequantize(&halves, FLOATS(back, 4), NULL));
  HOLDS(float, back, 127, -64, 254, 2);

  unsigned char packed[1024];
  size_t bytes;
  OK(qccl_packed_bytes(&halves, 1, &bytes));
  FAILS(ARGUMENT, "pack", qccl_pack(&halves, 1, packed, bytes - 1, NULL));
  OK(qccl_pack(&halves, 1, packed, sizeof packed, NULL));
  FAILS(ARGUMENT, "buffer is null", qccl_unpack(NULL, bytes, NULL, &list));
  OK(qccl_unpack(packed, bytes, NULL, &list));
  EXPECT(list->count == 1 && list->tensors[0].blocks.size == 2);
  HOLDS(int8_t, list->tensors[0].data.data, 127, -64, 127, 1);
  qccl_list_destroy(list);

  OK(qccl_quantize(FLOATS(values, 4), NULL, NULL, &list));
  EXPECT(list->tensors[0].data.dtype == QCCL_INT8 && list->tensors[0].zero_point.count == 1);
  qccl_list_destroy(list);
  const qccl_scheme scheme = {QCCL_INT4, {.per_axis = true, .axis = -1}, .symmetric = true};
  OK(qccl_quantize(FLOATS(values, 4), &scheme, NULL, &list));
  const qccl_quantized* made = list->tensors;
  EXPECT(made->data.dtype == QCCL_INT4 && made->scale.count == 4 && made->zero_point.count == 0);
  qccl_list_destroy(list);

  memset(codes, 0, sizeof codes);
  OK(qccl_quantize_dynamic(FLOATS(values, 4), &halves, NULL));
  HOLDS(int8_t, codes, 127, -64, 127, 1);
}

static void microscaling(void) {
  float values[64] = {12, -3, 1}, back[64];
  const qccl_scheme* schemes[] = {&qccl_mxfp8, &qccl_mxfp4, &qccl_nvfp4};
  for (int i = 0; i < 3; ++i) {
    qccl_list* list;
    OK(qccl_quantize(FLOATS(values, 64), schemes[i], NULL, &list));
    const qccl_quantized* made = list->tensors;
    EXPECT(made->data.dtype == (i == 0 ? QCCL_FLOAT8_E4M3FN : QCCL_FLOAT4_E2M1FN));
    EXPECT(made->scale.count == (i == 2 ? 4 : 2) && made->tensor_scale.count == (i == 2));
    OK(qccl_dequantize(made, FLOATS(back, 64), NULL));
    EXPECT(back[1] > -3.001F && back[1] < -2.999F);
    qccl_list_destroy(list);
  }
}

static void encoding(void) {
  float values[2] = {1, 1 + 1.0F / 1024}, back[2];
  unsigned char encoded[1024];
  size_t bytes;
  double bound;
  OK(qccl_encoded_bytes(FLOATS(values, 2), "bf16", &bytes));
  OK(qccl_encode(FLOATS(values, 2), "bf16", encoded, sizeof encoded, NULL));
  OK(qccl_decode(encoded, bytes, "bf16", FLOATS(back, 2), NULL));
  HOLDS(float, back, 1, 1);
  size_t formats = 0;
  for (; qccl_format_name(formats) != NULL; ++formats)
    OK(qccl_error_bound(qccl_format_name(formats), &bound));
  EXPECT(formats > 2 && strcmp(qccl_format_name(2), "int8") == 0);
  OK(qccl_error_bound("int8", &bound));
  EXPECT(bound >= 1.0 / 254 && bound < 1.0 / 200);
  FAILS(ARGUMENT, "int9", qccl_error_bound("int9", &bound));
  FAILS(ARGUMENT, "result is null", qccl_error_bound("int8", NULL));
}

static void deltas(void) {
  float old[3] = {1, 2, 3}, changed[3] = {1, 5, 3};
  const qccl_weight before = {"w", {old, QCCL_FLOAT32, 3}},
                    after = {"w", {changed, QCCL_FLOAT32, 3}};
  void* delta;
  size_t bytes;
  OK(qccl_encode_delta(&before, &after, 1, NULL, &delta, &bytes));
  FAILS(ARGUMENT, "no name", qccl_apply_delta(&(qccl_weight){0}, 1, delta, bytes, NULL));
  OK(qccl_apply_delta(&before, 1, delta, bytes, NULL));
  HOLDS(float, old, 1, 5, 3);
  free(delta);
}

void test_functions(void) {
  quantizing();
  microscaling();
  encoding();
  deltas();
}
