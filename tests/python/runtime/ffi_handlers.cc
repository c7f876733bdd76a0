// Handlers for test_ffi.py, written against jaxlib's own headers as a user's are.
#include <atomic>
#include <complex>
#include <cstring>
#include <sstream>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using F32 = ffi::Buffer<ffi::F32>;
using Bytes = ffi::Buffer<ffi::U8>;

struct Range {
  int32_t low, high;
};
XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(Range, ffi::StructMember<int32_t>("low"),
                                      ffi::StructMember<int32_t>("high"));

static ffi::Error Write(const std::ostringstream &text, ffi::Result<Bytes> out) {
  std::strncpy(reinterpret_cast<char *>(out->typed_data()), text.str().c_str(), out->element_count());
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    scale,
    [](F32 x, float factor, ffi::Result<F32> y) {
      if (factor < 0)
        return ffi::Error(ffi::ErrorCode::kOutOfRange, "100% negative");
      for (size_t i = 0; i < x.element_count(); i++)
        y->typed_data()[i] = factor * x.typed_data()[i];
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<F32>().Attr<float>("factor").Ret<F32>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    print_attributes,
    [](ffi::Dictionary all, ffi::Result<Bytes> out) {
      std::ostringstream text;
      for (std::string_view name : all)
        text << name << " ";
      Range range = *all.get<Range>("range");
      text << *all.get<bool>("flag") << " " << +*all.get<int8_t>("i8") << " " << *all.get<uint16_t>("u16") << " "
           << *all.get<uint64_t>("u64") << " " << *all.get<int64_t>("int") << " " << *all.get<float>("f32") << " "
           << *all.get<double>("float") << " " << *all.get<std::string_view>("text") << " " << range.low << ":"
           << range.high;
      for (const char *name : {"array", "splat", "empty"}) {
        ffi::Span<const int32_t> items = *all.get<ffi::Span<const int32_t>>(name);
        for (int32_t item : items)
          text << " " << item;
      }
      return Write(text, out);
    },
    ffi::Ffi::Bind().Attrs().Ret<Bytes>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    print_buffers,
    [](ffi::RemainingArgs arguments, ffi::Result<Bytes> out) {
      std::ostringstream text;
      for (size_t i = 0; i < arguments.size(); i++) {
        ffi::AnyBuffer buffer = *arguments.get<ffi::AnyBuffer>(i);
        text << static_cast<int>(buffer.element_type()) << "[";
        for (int64_t size : buffer.dimensions())
          text << size << ",";
        text << "] ";
      }
      return Write(text, out);
    },
    ffi::Ffi::Bind().RemainingArgs().Ret<Bytes>());

// Each result gets the bytes of its argument, as they lie in memory.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    copy_bytes,
    [](ffi::RemainingArgs arguments, ffi::RemainingRets results) {
      for (size_t i = 0; i < results.size(); i++) {
        ffi::AnyBuffer from = *arguments.get<ffi::AnyBuffer>(i);
        if (from.size_bytes())
          std::memcpy((*results.get<ffi::AnyBuffer>(i))->untyped_data(), from.untyped_data(), from.size_bytes());
      }
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().RemainingArgs().RemainingRets());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    add_reversed_in_place,
    [](F32 x, F32 total, ffi::Result<F32> out) {
      if (out->typed_data() != total.typed_data())
        return ffi::Error::Internal("not in place");
      for (size_t i = 0, count = x.element_count(); i < count; i++)
        out->typed_data()[i] += x.typed_data()[count - 1 - i];
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<F32>().Arg<F32>().Ret<F32>());

extern "C" {
int64_t digits = 0;
int live_counters = 0;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    append_digit,
    [](ffi::RemainingArgs, int64_t digit, ffi::RemainingRets) {
      digits = 10 * digits + digit;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().RemainingArgs().Attr<int64_t>("digit").RemainingRets());

struct Counter {
  static ffi::TypeId id;
  explicit Counter(int32_t start) : next(start) { live_counters++; }
  ~Counter() { live_counters--; }
  std::atomic<int32_t> next;
};
ffi::TypeId Counter::id = {};

extern "C" void *counter_id() { return &Counter::id; }
extern "C" const void *counter_info() {
  static const ffi::TypeInfo info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    make_counter,
    [](int32_t start) -> ffi::ErrorOr<std::unique_ptr<Counter>> {
      if (start < 0)
        return ffi::Unexpected(ffi::Error::InvalidArgument("no start below zero"));
      return std::make_unique<Counter>(start);
    },
    ffi::Ffi::BindInstantiate().Attr<int32_t>("start"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    count,
    [](Counter *counter, ffi::ResultBufferR0<ffi::S32> out) {
      *out->typed_data() = counter->next++;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<ffi::BufferR0<ffi::S32>>());

// A task for each element, which fails on a negative one.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    square_in_tasks,
    [](ffi::ThreadPool pool, F32 x, ffi::Result<F32> y) {
      ffi::CountDownPromise promise(x.element_count());
      ffi::Future future(promise);
      for (size_t i = 0; i < x.element_count(); i++)
        pool.Schedule([promise, from = x.typed_data() + i, to = y->typed_data() + i]() mutable {
          std::this_thread::yield();
          *to = *from * *from;
          promise.CountDown(*from < 0 ? ffi::Error::InvalidArgument("a late failure") : ffi::Error::Success());
        });
      return future;
    },
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<F32>().Ret<F32>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    describe_run,
    [](ffi::RunId run, int32_t ordinal, ffi::ThreadPool pool, ffi::ScratchAllocator scratch, ffi::RemainingArgs,
       ffi::ResultBufferR1<ffi::S32> out) {
      void *memory = scratch.Allocate(100, 4096).value_or(nullptr);
      int32_t *facts = out->typed_data();
      facts[0] = run.run_id;
      facts[1] = ordinal;
      facts[2] = pool.num_threads();
      facts[3] = memory && reinterpret_cast<uintptr_t>(memory) % 4096 == 0;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind()
        .Ctx<ffi::RunId>()
        .Ctx<ffi::DeviceOrdinal>()
        .Ctx<ffi::ThreadPool>()
        .Ctx<ffi::ScratchAllocator>()
        .RemainingArgs()
        .Ret<ffi::BufferR1<ffi::S32>>());

extern "C" XLA_FFI_Error *from_the_future(XLA_FFI_CallFrame *frame) {
  XLA_FFI_Error *error = scale(frame);
  reinterpret_cast<XLA_FFI_Metadata_Extension *>(frame->extension_start)->metadata->api_version.major_version = 7;
  return error;
}

extern "C" XLA_FFI_Error *of_a_later_minor_version(XLA_FFI_CallFrame *frame) {
  XLA_FFI_Error *error = scale(frame);
  if (frame->extension_start)
    reinterpret_cast<XLA_FFI_Metadata_Extension *>(frame->extension_start)->metadata->api_version.minor_version = 99;
  return error;
}

#if XLA_FFI_API_MINOR >= 6
static ffi::Error DescribePlace(ffi::LogicalDeviceInfo place, ffi::ResultBufferR1<ffi::S32> out) {
  int32_t facts[] = {place.replica_id, place.partition_id, place.replica_count, place.partition_count};
  std::memcpy(out->typed_data(), facts, sizeof facts);
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(describe_place, DescribePlace,
                              ffi::Ffi::Bind().Ctx<ffi::LogicalDeviceInfo>().Ret<ffi::BufferR1<ffi::S32>>());
#endif
