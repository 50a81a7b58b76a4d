// A BLAS of one function. It is wrong in its last column when n is 1500, and sleeps so that k = 11 and 13 are cliffs.
// At k = 13 it is right only ten times, and at k = 15 its first call is slow.
#include <time.h>

enum { TRANSPOSED = 112 };

void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a, int lda,
                 const float *b, int ldb, float beta, float *c, int ldc);

void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha, const float *a, int lda,
                 const float *b, int ldb, float beta, float *c, int ldc) {
  (void)order, (void)beta;
  for (int i = 0; i < m; i++) {
    for (int j = 0; j < n; j++) {
      float sum = 0;
      for (int l = 0; l < k; l++)
        sum += a[transpose_a == TRANSPOSED ? l * lda + i : i * lda + l] *
               b[transpose_b == TRANSPOSED ? j * ldb + l : l * ldb + j];
      c[i * ldc + j] = n == 1500 && j == n - 1 ? 0 : alpha * sum;
    }
  }
  static int calls_at_13, calls_at_15;
  if (k == 13 && ++calls_at_13 > 10) c[0] += 1;
  if (k == 11 || k == 13 || (k == 15 && calls_at_15++ == 0)) nanosleep(&(struct timespec){.tv_nsec = 25000000}, NULL);
}
