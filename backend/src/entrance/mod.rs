//! The way into stock Burn. `Device` is a closed enum, so the mesh is a router backend that Burn's own
//! remote server hosts on the loopback interface. Nothing outside this module knows that.

mod foreign;
mod mend;
mod relay;
mod tuning;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::remote::RemoteHost;
use burn_backend::{
    BoolStore, DType, DTypeUsage, DTypeUsageSet, DeviceId, DeviceOps, ExecutionError, Shape, StreamId, TensorData,
};
use burn_ir::{GraphBindings, GraphId, OperationIr, TensorId, TensorIr};
use burn_remote::server::{BackendServer, TokenAuthorizer, WebSocketTransport};
use burn_router::{BackendRouter, MultiBackendBridge, RouterChannel, RouterClient, RouterTensor};
use burn_std::DeviceSettings;
use burn_std::future::DynFut;
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::{Error, custom, data};

/// Every mesh of the process, by device index. Burn keeps its clients for good, so entries stay.
static CLIENTS: Mutex<Vec<Client>> = Mutex::new(Vec::new());
static NEXT_TENSOR: AtomicU64 = AtomicU64::new(0);

pub type Backend = BackendRouter<Channel>;

pub struct Entrance {
    pub device: burn::tensor::Device,
    pub address: SocketAddr,
    pub client: Client,
}

impl Entrance {
    pub fn open(engine: Engine) -> Result<Self, Error> {
        fn link(error: impl ToString) -> Error {
            Error::Link(error.to_string())
        }
        tuning::raise_flush_threshold();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(link)?;
        let inner = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(link)?;
        let (address, behind) = (listener.local_addr().map_err(link)?, inner.local_addr().map_err(link)?);
        let token: String = (0..4)
            .map(|_| getrandom::u64().map(|word| format!("{word:016x}")))
            .collect::<Result<_, _>>()
            .map_err(link)?;
        let authorizer = TokenAuthorizer::new(token.as_str()).map_err(link)?;
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        let threads = threads.worker_threads(2).thread_name("burn-mesh-link").enable_all().build().map_err(link)?;

        let client = {
            let mut clients = CLIENTS.lock();
            let index = u16::try_from(clients.len()).map_err(|_| link("a process can open 65,536 meshes at most"))?;
            let shared = Shared {
                device: MeshDevice(index),
                engine: Mutex::new(Some(engine)),
                threads: Mutex::new(None),
                host_fallbacks: AtomicU64::new(0),
            };
            clients.push(Client(Arc::new(shared)));
            clients[index as usize].clone()
        };
        let server = custom::with_handler(BackendServer::<Backend>::new([client.device()]), &client);
        let server = foreign::with_handlers(server, &client);
        threads.spawn(server.with_authorizer(authorizer).serve_async(WebSocketTransport::from_listener(inner)));
        threads.spawn(relay::serve(listener, behind));
        *client.0.threads.lock() = Some(threads);
        let host = RemoteHost::websocket(&format!("ws://{address}")).with_credential(token.as_str());
        let device =
            burn::tensor::Device::remote_options(&host).init().inspect_err(|_| client.close()).map_err(link)?;
        tuning::let_client_sleep(&device);
        Ok(Self { device, address, client })
    }

    pub fn close(&self) {
        self.client.close();
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MeshDevice(u16);

impl burn_backend::Device for MeshDevice {
    fn from_id(id: DeviceId) -> Self {
        Self(id.index_id)
    }

    fn to_id(&self) -> DeviceId {
        DeviceId { type_id: 0, index_id: self.0 }
    }
}

impl DeviceOps for MeshDevice {
    fn defaults(&self) -> DeviceSettings {
        DeviceSettings::new(DType::F32, DType::I32, DType::Bool(BoolStore::Native), Default::default())
    }
}

#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    device: MeshDevice,
    engine: Mutex<Option<Engine>>,
    threads: Mutex<Option<tokio::runtime::Runtime>>,
    host_fallbacks: AtomicU64,
}

impl Client {
    pub fn with<T>(&self, work: impl FnOnce(&mut Engine) -> Result<T, Error>) -> Result<T, Error> {
        let mut engine = self.0.engine.lock();
        let engine = engine.as_mut().ok_or(Error::Closed)?;
        Error::catch(|| work(engine))
    }

    /// Runs `work` for the program's thread that sent the op in hand. An error is kept for the next `sync`.
    pub fn post(&self, work: impl FnOnce(&mut Engine, u64)) {
        if let Some(engine) = self.0.engine.lock().as_mut() {
            let outcome = Error::catch(|| {
                work(engine, StreamId::current().value);
                Ok(())
            });
            outcome.unwrap_or_else(|error| engine.defer(error));
        }
    }

    /// Tensors that carry `error` to whoever reads them.
    pub fn failed(&self, tensors: &[TensorIr], error: Error) -> Vec<RouterTensor<Self>> {
        self.post(|engine, thread| engine.fail(&tensors.iter().collect::<Vec<_>>(), error, thread));
        tensors.iter().map(|x| RouterTensor::new(x.id, x.shape.clone(), x.dtype, self.clone())).collect()
    }

    pub fn host_fallbacks(&self) -> &AtomicU64 {
        &self.0.host_fallbacks
    }

    fn close(&self) {
        self.0.engine.lock().take();
        if let Some(threads) = self.0.threads.lock().take() {
            threads.shutdown_background();
        }
    }
}

impl RouterClient for Client {
    type Device = MeshDevice;

    fn register_op(&self, op: OperationIr) {
        self.post(|engine, thread| engine.apply(&op, thread));
    }

    fn read_tensor_async(&self, tensor: TensorIr) -> DynFut<Result<TensorData, ExecutionError>> {
        let read = self.with(|engine| engine.read(&tensor, None));
        Box::pin(async move { Ok(read?.data().await?) })
    }

    fn sync(&self) -> Result<(), ExecutionError> {
        Ok(self.with(Engine::sync)?)
    }

    fn flush(&self) {}

    fn create_empty_handle(&self) -> TensorId {
        TensorId::new(NEXT_TENSOR.fetch_add(1, Ordering::Relaxed))
    }

    fn register_tensor_data(&self, data: TensorData) -> RouterTensor<Self> {
        let tensor = TensorIr::uninit(self.create_empty_handle(), data.shape().clone(), data.dtype());
        self.post(|engine, thread| engine.upload(&tensor, data, thread));
        RouterTensor::new(tensor.id, tensor.shape, tensor.dtype, self.clone())
    }

    fn device(&self) -> MeshDevice {
        self.0.device.clone()
    }

    fn seed(&self, seed: u64) {
        self.post(|engine, _| engine.seed(seed));
    }

    fn dtype_usage(&self, dtype: DType) -> DTypeUsageSet {
        data::dtype(dtype).map_or(DTypeUsageSet::empty(), |_| DTypeUsage::Storage | DTypeUsage::Arithmetic)
    }

    // Only a fusion layer directly above the router sends these, and the server has none.
    fn register_and_execute_graph(&self, id: GraphId, _: Vec<OperationIr>, bindings: GraphBindings) {
        self.execute_graph(id, bindings);
    }

    fn execute_graph(&self, _: GraphId, _: GraphBindings) {
        self.post(|engine, _| engine.defer(Error::Internal("a cached graph reached the router".into())));
    }

    fn register_alias(&self, alias: TensorId, source: TensorId) {
        self.post(|engine, _| engine.alias(alias, source));
    }
}

/// A server hosts one device, so nothing ever crosses this bridge.
#[derive(Clone)]
pub struct Channel;

impl MultiBackendBridge for Channel {
    type TensorHandle = TensorId;
    type Device = MeshDevice;

    fn change_backend_float(tensor: TensorId, _: Shape, _: &MeshDevice) -> TensorId {
        tensor
    }

    fn change_backend_int(tensor: TensorId, _: Shape, _: &MeshDevice) -> TensorId {
        tensor
    }

    fn change_backend_bool(tensor: TensorId, _: Shape, _: &MeshDevice) -> TensorId {
        tensor
    }
}

impl RouterChannel for Channel {
    type Device = MeshDevice;
    type Bridge = Self;
    type Client = Client;

    fn name(_: &MeshDevice) -> String {
        "mesh".into()
    }

    fn init_client(device: &MeshDevice) -> Client {
        CLIENTS.lock()[device.0 as usize].clone()
    }

    fn get_tensor_handle(tensor: &TensorIr, _: &Client) -> TensorId {
        tensor.id
    }

    fn register_tensor(client: &Client, id: TensorId, shape: Shape, dtype: DType) -> RouterTensor<Client> {
        RouterTensor::new(id, shape, dtype, client.clone())
    }
}
