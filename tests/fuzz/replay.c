// Gives a target the files on the command line, in place of libFuzzer, and prints each answer. A file whose
// name starts with "good" must be accepted, which shows that the target gets as far as it should.
#include "base/status.h"
#include "tests/fuzz/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void replay(const char *path) {
  FILE *file = fopen(path, "rbe");
  struct stat facts;
  uint8_t *data = file && fstat(fileno(file), &facts) == 0 ? malloc((size_t)facts.st_size) : NULL;
  if (!data || fread(data, 1, (size_t)facts.st_size, file) != (size_t)facts.st_size) {
    perror(path);
    exit(EXIT_FAILURE);
  }
  fclose(file);
  fprintf(stderr, "%s: ", basename(path));
  tv_status *status = try_input(data, (size_t)facts.st_size);
  if (strncmp(basename(path), "good", strlen("good")) == 0)
    abort_on_error(status);
  fprintf(stderr, "%.200s\n", status ? tv_status_message(status) : "accepted");
  judge(status);
  free(data);
}

int main(int count, char **words) {
  for (int i = 1; i < count; i++)
    replay(words[i]);
  return count > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}
