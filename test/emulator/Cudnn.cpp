// The real cuDNN plans, for a GPU that is only described to it. So it refuses what it would refuse
// there, and asks for the same workspace. Only running a plan is emulated.

#include "CudnnGraph.h"
#include "Fault.h"
#include "Gpu.h"
#include "Memory.h"
#include "Real.h"
#include "Streams.h"

#include <span>

using namespace acc::emulator;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

auto &described = *new std::map<cudnnBackendDescriptor_t, std::shared_ptr<Described>>;

cudnnBackendDescriptor_t gpuProperties() {
  static cudnnBackendDescriptor_t properties = [] {
    cudnnBackendDescriptor_t made = nullptr;
    std::string json = describeForCudnn();
    ACC_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made);
    ACC_REAL(cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                       CUDNN_TYPE_CHAR, std::ssize(json), json.data());
    require(ACC_REAL(cudnnBackendFinalize)(made) == CUDNN_STATUS_SUCCESS,
            "this cuDNN cannot plan without a GPU");
    return made;
  }();
  return properties;
}

size_t bytesOf(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
  case CUDNN_TYPE_CHAR:
    return 1;
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
  case CUDNN_TYPE_VOID_PTR:
    return 8;
  default:
    return 4;
  }
}

/// Scalars on the host are read now, as cuDNN does.
std::map<int64_t, Binding> bindingsOf(const Described &pack) {
  std::vector uids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::vector addresses = pack.list<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<int64_t, Binding> bindings;
  for (size_t index = 0; index < uids.size(); ++index)
    bindings[uids[index]] = isOnDevice(addresses[index])
                                ? Binding{addresses[index]}
                                : Binding{nullptr, *static_cast<float *>(addresses[index])};
  return bindings;
}

} // namespace

// The front end goes by this, in what it refuses and works around.
size_t cudnnGetVersion() {
  return setting("ACC_EMULATED_CUDNN", static_cast<int64_t>(ACC_REAL(cudnnGetVersion)()));
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  forbidInCapture("starting cuDNN");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *streamId) {
  *streamId = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
  cudnnStatus_t status = ACC_REAL(cudnnBackendCreateDescriptor)(descriptorType, descriptor);
  if (status == CUDNN_STATUS_SUCCESS)
    described[*descriptor] = std::make_shared<Described>(descriptorType);
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  described.erase(descriptor);
  return ACC_REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
  if (attributeType == CUDNN_TYPE_HANDLE)
    return CUDNN_STATUS_SUCCESS;
  Described &copy = *described.at(descriptor);
  if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    copy.parts[attributeName].clear();
    for (void *element : std::span(static_cast<void *const *>(arrayOfElements), elementCount)) {
      const std::shared_ptr<Described> &part = described.at(element);
      copy.parts[attributeName].push_back(part);
      if (part->graph || part->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        copy.graph = part->graph ? part->graph : part;
    }
  } else {
    const auto *bytes = static_cast<const std::byte *>(arrayOfElements);
    copy.values[attributeName].assign(bytes, bytes + elementCount * bytesOf(attributeType));
  }
  return ACC_REAL(cudnnBackendSetAttribute)(descriptor, attributeName, attributeType, elementCount,
                                            arrayOfElements);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
  if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && arrayOfElements)
    for (void *part : std::span(static_cast<void **>(arrayOfElements), requestedElementCount))
      described.at(part)->graph = described.at(descriptor)->graph;
  return ACC_REAL(cudnnBackendGetAttribute)(descriptor, attributeName, attributeType,
                                            requestedElementCount, elementCount, arrayOfElements);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  cudnnBackendDescriptorType_t kind = described.at(descriptor)->kind;
  if (kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    forbidInCapture("building a plan");
  bool isEngine = kind == CUDNN_BACKEND_ENGINE_DESCRIPTOR;
  if (isEngine || kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    cudnnBackendDescriptor_t properties = gpuProperties();
    ACC_REAL(cudnnBackendSetAttribute)(
        descriptor, isEngine ? CUDNN_ATTR_ENGINE_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void *>(&properties));
  }
  return ACC_REAL(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  int64_t needed = 0;
  ACC_REAL(cudnnBackendGetAttribute)(executionPlan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                     CUDNN_TYPE_INT64, 1, nullptr, &needed);
  const Described &pack = *described.at(variantPack);
  enqueue(handle->stream,
          [=, graph = described.at(executionPlan)->graph, bindings = bindingsOf(pack),
           workspace = pack.get<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
            if (needed > 0)
              scramble(workspace, needed); // cuDNN asks for spare bytes, and aligns it itself.
            checkGraph(*graph, bindings);
            if (!isDry())
              computeGraph(*graph, bindings);
          });
  return CUDNN_STATUS_SUCCESS;
}
