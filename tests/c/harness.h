#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qccl/qccl.h"

#define EXPECT(claim)                                                                      \
  do {                                                                                     \
    if (claim) break;                                                                      \
    fprintf(stderr, "%s:%d: FAILED: %s\nThe last error: %s\n", __FILE__, __LINE__, #claim, \
            qccl_last_error());                                                            \
    _Exit(1);                                                                              \
  } while (0)

#define OK(call) EXPECT((call) == QCCL_OK)

/// The call returns `status`, with a message that holds `text`.
#define FAILS(status, text, call) \
  EXPECT((call) == QCCL_ERROR_##status && strstr(qccl_last_error(), text) != NULL)

/// The array starts with these values.
#define HOLDS(type, array, ...) \
  EXPECT(memcmp(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})) == 0)

#define FLOATS(data, count) (&(qccl_tensor){(data), QCCL_FLOAT32, (count)})

/// Runs `body` on two ranks, which are threads.
void on_two_ranks(const qccl_config* config, void (*body)(qccl_comm* comm, int rank));

void test_collectives(void);
void test_errors(void);
void test_functions(void);
void test_quantized(void);
