// The cache of OpenCL binaries among other processes: writers that die or race, and files of other users.
#include "opencl/binary_cache.h"
#include "tests/c/support/backend_files.h"

#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { BYTES = 1 << 18, WRITES = 100 };

static const char key[] = "a driver, and some source";

static void write_filled(const char *directory, unsigned char filler) {
  static unsigned char binary[BYTES];
  memset(binary, filler, sizeof binary);
  tv_binary_cache_write(directory, key, binary, BYTES - filler);
}

// 0 if there is no entry.
static unsigned char read_filler(const char *directory) {
  size_t bytes;
  unsigned char *binary = tv_binary_cache_read(directory, key, &bytes);
  if (!binary)
    return 0;
  unsigned char filler = binary[0];
  assert_int_equal(bytes, BYTES - filler);
  assert_memory_equal(binary, binary + 1, bytes - 1);
  free(binary);
  return filler;
}

static size_t count_files(const char *directory) {
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof pattern, "%s/*", directory);
  glob_t found = {0};
  size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

// The kernel kills a process that writes past its limit on the size of a file.
static void die_while_writing(const char *directory, unsigned char filler) {
  pid_t writer = fork();
  if (writer == 0) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){BYTES / 2, BYTES / 2});
    signal(SIGXFSZ, SIG_DFL);
    write_filled(directory, filler);
    _exit(0);
  }
  int outcome;
  assert_int_equal(waitpid(writer, &outcome, 0), writer);
  assert_true(WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGXFSZ);
}

static void test_a_killed_writer_leaves_the_cache_as_it_was(void **state) {
  die_while_writing(*state, 1);
  assert_int_equal(read_filler(*state), 0);
  write_filled(*state, 2);
  die_while_writing(*state, 3);
  assert_int_equal(read_filler(*state), 2);
  assert_int_equal(count_files(*state), 3);
  tv_binary_cache_trim(*state, 0);
  assert_int_equal(count_files(*state), 0);
}

static void test_a_reader_always_finds_the_whole_entry_of_one_of_two_writers(void **state) {
  write_filled(*state, 1);
  pid_t writers[2];
  for (int i = 0; i < 2; i++) {
    if ((writers[i] = fork()) == 0) {
      for (int left = WRITES; left > 0; left--)
        write_filled(*state, (unsigned char)(i + 1));
      _exit(0);
    }
  }
  for (int i = 0, outcome; i < 2; i++) {
    do
      assert_in_range(read_filler(*state), 1, 2);
    while (waitpid(writers[i], &outcome, WNOHANG) == 0);
    assert_int_equal(outcome, 0);
  }
  assert_int_equal(count_files(*state), 1);
}

static mode_t mode_of(const char *path) {
  struct stat facts;
  assert_int_equal(stat(path, &facts), 0);
  return facts.st_mode & 0777;
}

static void test_the_cache_is_private_and_trusts_no_file_that_others_could_write(void **state) {
  char directory[PATH_MAX], pattern[PATH_MAX];
  snprintf(directory, sizeof directory, "%s/trivet/opencl", (char *)*state);
  snprintf(pattern, sizeof pattern, "%s/trivet/opencl/*", (char *)*state);
  mode_t usual_mask = umask(0);
  write_filled(directory, 1);
  umask(usual_mask);
  glob_t found;
  assert_int_equal(glob(pattern, 0, NULL, &found), 0);
  const char *file = found.gl_pathv[0];
  assert_int_equal(mode_of(directory), 0700);
  assert_int_equal(mode_of(file), 0600);

  assert_int_equal(chmod(file, 0620), 0);
  assert_int_equal(read_filler(directory), 0);
  write_filled(directory, 2);
  assert_int_equal(read_filler(directory), 2);
  if (chown(file, geteuid() + 1, (gid_t)-1) == 0) // only root can
    assert_int_equal(read_filler(directory), 0);
  assert_true(unlink(file) == 0 && mkfifo(file, 0600) == 0);
  assert_int_equal(read_filler(directory), 0);
  globfree(&found);
}

static tv_arena arena;

static int make_folder(void **state) {
  *state = create_directory(&arena);
  return 0;
}

static int remove_folder(void **state) {
  remove_directory(*state);
  tv_arena_clear(&arena);
  return 0;
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_FOLDER(test_a_killed_writer_leaves_the_cache_as_it_was),
      IN_FOLDER(test_a_reader_always_finds_the_whole_entry_of_one_of_two_writers),
      IN_FOLDER(test_the_cache_is_private_and_trusts_no_file_that_others_could_write),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
